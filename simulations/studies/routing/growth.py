"""How many peers a join contacts, and how much of the subscriptions a peer holds."""

from collections import defaultdict
from random import Random
from statistics import fmean

from eventcloud.geometry.boxes import pattern_box
from eventcloud.peers.control.membership.joining import candidates
from eventcloud.peers.matching.commands import Fragments, SharedFragment
from eventcloud.peers.matching.plans import fragments_of
from eventcloud.peers.matching.sharing import held_in
from eventcloud.peers.overlay.zone_index import ZoneIndex
from eventcloud.peers.storage.sql import dump
from eventcloud.rdf.terms import Pattern
from eventcloud.simulations.bench import workload
from eventcloud.simulations.studies.routing.mesh import Mesh, ZoneLayout
from eventcloud.wire.messages.subscribing import StoredSubscription

SUBSCRIPTIONS = 10_000
_JOINS = 20


async def join_contacts(layout: ZoneLayout, random: Random) -> float:
    """How many peers hear from a newcomer, or pass its lookups on, while it chooses its zone."""
    mesh, counts = Mesh(layout), []
    for number in range(_JOINS):
        mesh.contacted.clear()
        newcomer = mesh.newcomer(f"newcomer-{number}", random.choice(list(mesh.routers)))
        await candidates(newcomer, random, [])
        counts.append(len(mesh.contacted))
    return fmean(counts)


async def subscriptions_of_one_shape() -> list[list[Fragments]]:
    """The benchmark's, with those together whose patterns are the same."""
    alike: dict[tuple[tuple[Pattern, bool], ...], list[Fragments]] = defaultdict(list)
    for number, query in enumerate(workload.subscriptions(SUBSCRIPTIONS)):
        fragments = await fragments_of(StoredSubscription(f"s{number}", query, "bindings"))
        alike[tuple(fragments.patterns)].append(fragments)
    return list(alike.values())


def subscription_state(layout: ZoneLayout, alike: list[list[Fragments]]) -> tuple[float, float]:
    """The share of the zones that hold a subscription whole, and the mean zone's bytes of all."""
    index, wholes, size_bytes = ZoneIndex(), 0, 0
    for zone in layout.zones.values():
        index.add(zone)
    shared: set[tuple[str, SharedFragment]] = set()
    for some in alike:
        boxes = (pattern_box(pattern) for pattern, _ in some[0].patterns)
        record_bytes = sum(len(dump(each)) for each in some)
        for zone in {each.id: each for box in boxes for each in index.overlapping(box)}.values():
            if isinstance(held := held_in(zone.box, some[0]), list):
                shared.update((zone.id, each) for each in held)
            else:
                wholes, size_bytes = wholes + len(some), size_bytes + record_bytes
    size_bytes += sum(len(dump(each)) for _, each in shared)
    return wholes / SUBSCRIPTIONS / len(layout.zones), size_bytes / len(layout.zones)
