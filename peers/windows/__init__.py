"""Timed subscriptions: windows, joins within a span, silences and episodes.

These look across events, so they are evaluated at the mailbox, and not where an event is published:

    peers.matching        sends the mailbox a projection of each event: what the query can use
    tables/timelines.py   holds it, or drops it as late
    watermarks.py         decides up to which time no more events are expected
    service.py            logs that watermark, on the zone's leader
    evaluator.py          feeds the held events up to there to the subscription's operator
    tables/steps.py       logs the results as notifications, and deletes the events that are done
    expectations.py       reports the keys that `expect` names, and that never came

The operators themselves are in `eventcloud.sparql.continuous.windows`.
"""
