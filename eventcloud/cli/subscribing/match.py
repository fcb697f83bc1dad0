"""The match command: a subscription tried on a file, with no cloud."""

import time
from collections import Counter

import click

from eventcloud.cli.inputs import (
    STDIN,
    Reading,
    event_graph_option,
    read_sparql,
    reading_options,
    split_on_option,
)
from eventcloud.cli.output import counted, say, write_json
from eventcloud.cli.progress import progress
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.rdf.events import split_events
from eventcloud.rdf.terms import Quad, Term, Triple
from eventcloud.sparql.continuous.construct import template_of
from eventcloud.sparql.continuous.matching import IndexedEvent, match_event
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_subscription
from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY
from eventcloud.sparql.continuous.vocabulary.plan import inference_plan
from eventcloud.sparql.explain import why_no_match
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.wire.messages.subscribing import StoredNotification

_EXPLAINED_EVENTS = 200
_REASONS_SHOWN = 3


@click.command()
@click.argument("query")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--vocabulary", is_flag=True, help="Follow the links in the file's vocabulary graph.")
@click.option(
    "--links",
    type=click.Path(exists=True, dir_okay=False),
    help="A file of more such links. Implies --vocabulary.",
)
@split_on_option
@event_graph_option
@reading_options
def match(
    query: str,
    file: str,
    vocabulary: bool,
    links: str | None,
    split_on: Term | None,
    graph: Term | None,
    reading: Reading,
) -> None:
    """Try a subscription on the events of a file, with no cloud.

    Prints what `subscribe` would. If nothing matches, it says which pattern or filter failed. The
    file is held in memory, and its graphs also serve as background knowledge.

    \b
    Example:
      eventcloud match @frost.rq readings.ttl --split-on sosa:Observation
    """
    if query == file == STDIN:
        raise click.UsageError("The query and the file cannot both come from stdin.")
    text = read_sparql(query, "query")
    plan = plan_subscription(text.text, name=text.name, limits=DEFAULT_LIMITS)
    if vocabulary or links:
        plan = inference_plan(plan)
    template = template_of(text.text, plan.variables)
    document = reading.document(file, DEFAULT_LIMITS)
    events = list(split_events(document, split_on=split_on, graph=graph))
    quads = [quad for event in events for quad in event]
    for part in split_events(reading.document(links, DEFAULT_LIMITS)) if links else ():
        quads += [(s, p, o, VOCABULARY) for s, p, o, _ in part]
    source, matched = MemorySource(quads), 0
    with progress("events") as report:
        for sequence, event in enumerate(events, 1):
            name, triples = _parts(event)
            rows, _ = source.run(match_event(plan, IndexedEvent(name, triples), QueryInputs()))
            if rows := template.productive(rows) if template else rows:
                note = StoredNotification(
                    document.name, sequence, round(time.time() * 1000), name, rows
                )
                matched += 1
                write_json(Notification(None, matched, note, plan.variables, template).to_json())
            report("matching", sequence, len(events))
    say(f"{matched:,} of {counted(len(events), 'event')} matched")
    if not matched:
        _explain(plan, events[:_EXPLAINED_EVENTS], [q for q in quads if q[3] == VOCABULARY])


def _parts(event: list[Quad]) -> tuple[Term, list[Triple]]:
    return event[0][3], [quad[:3] for quad in event]


def _explain(plan: SubscriptionPlan, events: list[list[Quad]], vocabulary: list[Quad]) -> None:
    reasons = [why_no_match(plan, *_parts(event), vocabulary) for event in events]
    for reason, times in Counter(reasons).most_common(_REASONS_SHOWN):
        others = f" and {times - 1:,} more of the first {len(events)}" if times > 1 else ""
        say(f"{events[reasons.index(reason)][0][3]}{others}: {reason}")
