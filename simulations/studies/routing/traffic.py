"""The traffic of the study of routing, and what it costs. A call counts as two messages."""

from functools import cache
from random import Random
from typing import NamedTuple

import trio

from eventcloud.geometry.points import SIDE, Point, name_point
from eventcloud.peers.overlay.payloads import Quads
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.quads.commands import Index
from eventcloud.rdf.batch import changes_of, pack
from eventcloud.rdf.readers.lines import canonical_quads
from eventcloud.simulations.bench import workload
from eventcloud.simulations.studies.routing.mesh import Mesh, Transit, ZoneLayout
from eventcloud.simulations.studies.routing.wired import WiredOverlay
from eventcloud.waiting import background_tasks, task_group
from eventcloud.wire.messages.cloud import PeerId

_EVENTS = 100
_PAYLOAD_EVENTS = 4
_FEWEST_REQUESTS, _MOST_REQUESTS, _REQUESTS_PER_PEER = 100, 1000, 12
_LEARNING_S = 4.5

_TRANSIT_S = 0.005
_CONGESTED_SHARE, _CONGESTED_TRANSIT_S = 0.1, 0.15
_LOSSY_SHARE, _LOSS = 0.05, 0.3
_RETRANSMIT_S, _MOST_RETRANSMISSIONS = 0.2, 4


class Cost(NamedTuple):
    """What the mean request cost."""

    hops: float
    """How many times its payload crossed the network."""
    messages: float
    """Of the lookup, of opening a circuit, and of the payload and its reply, at every hop."""


def sample_size(peers: int) -> int:
    """How many requests to average over, in a cloud of that size."""
    return min(max(_FEWEST_REQUESTS, _REQUESTS_PER_PEER * peers), _MOST_REQUESTS)


def payload() -> Index:
    """Some of the benchmark's events, as a stream sends them to a zone."""
    return Index(pack(changes_of([quad for n in range(_PAYLOAD_EVENTS) for quad in _quads_of(n)])))


async def request_cost(
    cloud: WiredOverlay, senders: list[Router], count: int, random: Random
) -> Cost:
    """Sends requests from random senders to random points."""
    cloud.payload_hops = cloud.messages = 0
    for _ in range(count):
        await random.choice(senders).ask(_random_point(random), cloud.payload)
    return Cost(cloud.payload_hops / count, cloud.messages / count)


async def messages_per_event(cloud: WiredOverlay, senders: list[Router]) -> float:
    """From its stream's leader to its header, its quads' zones and its mailbox, one at a time."""
    cloud.messages = 0
    for number in range(_EVENTS):
        router, changes = senders[number % len(senders)], changes_of(_quads_of(number))
        await router.ask(name_point(changes[0].graph), cloud.payload)
        await router.scatter(Quads.of(changes), lambda *_: cloud.payload)
        if workload.is_fast(number):
            await router.ask(name_point(f"subscription-{number}"), cloud.payload)
    return cloud.messages / _EVENTS


@cache
def _quads_of(number: int) -> list[tuple[str, str, str, str]]:
    return canonical_quads(workload.event(number)) or []


async def lookup_delays_s(layout: ZoneLayout, random: Random) -> dict[str, list[float]]:
    """The same lookups over the same bad links, by routing component."""
    mesh = Mesh(layout)
    mesh.transit = _troubled_links(random)
    routers = list(mesh.routers.values())
    count = sample_size(len(routers))
    lookups = [(random.choice(routers), _random_point(random)) for _ in range(count)]

    async def time_all(component: str) -> list[float]:
        delays_s = []

        async def time_one(router: Router, point: Point) -> None:
            start = trio.current_time()
            await router.find(point)
            delays_s.append(trio.current_time() - start)

        mesh.use(component)
        async with task_group() as tasks:
            for router, point in lookups:
                tasks.start_soon(time_one, router, point)
        return sorted(delays_s)

    async with background_tasks() as tasks:
        mesh.start_gossip(tasks, random)
        await trio.sleep(_LEARNING_S)
        adaptive = await time_all("adaptive")
    return {"adaptive": adaptive, "greedy": await time_all("greedy")}  # which needs no gossip


def _troubled_links(random: Random) -> Transit:
    """Some links are congested, and some lose packets, which TCP then sends again."""
    draws: dict[frozenset[PeerId], float] = {}

    def transit_s(sender: PeerId, receiver: PeerId) -> float:
        draw = draws.setdefault(frozenset((sender, receiver)), random.random())
        mean_s = _CONGESTED_TRANSIT_S if draw < _CONGESTED_SHARE else _TRANSIT_S
        total_s = mean_s * random.uniform(0.5, 1.5)
        for attempt in range(_MOST_RETRANSMISSIONS if draw > 1 - _LOSSY_SHARE else 0):
            if random.random() >= _LOSS:
                break
            total_s += _RETRANSMIT_S * 2**attempt
        return round(total_s, 3)  # the virtual clock then has fewer moments to stop at

    return transit_s


def _random_point(random: Random) -> Point:
    draw = random.randrange
    return draw(SIDE), draw(SIDE), draw(SIDE), draw(SIDE)
