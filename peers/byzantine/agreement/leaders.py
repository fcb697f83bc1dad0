"""Predicts how long a round takes under each leader, from the links that members have reported.

A link's delay is the worse of what its two ends say. So a liar can make its own links look bad, but
not good, and cannot touch those between others.
"""

from collections.abc import Mapping
from statistics import fmean

from eventcloud.peers.byzantine.agreement.messages import Link
from eventcloud.wire.messages.cloud import PeerId

Links = Mapping[PeerId, Mapping[PeerId, Link]]
"""By member, what it has reported."""

_NO_LINK = Link(10_000, 1)


def round_ms(leader: PeerId, links: Links, block_bytes: int) -> float:
    """From a client's request until f+1 members have decided it. Clients are near the members."""
    members = list(links)
    faults = len(members) // 3

    def delay_ms(one: PeerId, other: PeerId) -> float:
        ends = links[one].get(other, _NO_LINK), links[other].get(one, _NO_LINK)
        return 0 if one == other else max(each.delay_ms for each in ends)

    def sending_ms(to: PeerId) -> float:
        rate = links[leader].get(to, _NO_LINK).bytes_per_ms
        return 0 if to == leader else (len(members) - 1) * block_bytes / rate

    times_ms = {each: delay_ms(leader, each) + sending_ms(each) for each in members}
    for _ in "prepare", "commit":
        times_ms = {
            to: max(own, sorted(ms + delay_ms(by, to) for by, ms in times_ms.items())[2 * faults])
            for to, own in times_ms.items()
        }
    nearest = sorted(delay_ms(leader, each) for each in members)[: 2 * faults + 1]
    return fmean(nearest) + sorted(times_ms.values())[faults]
