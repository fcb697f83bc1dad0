"""Runs the study of routing: measures clouds of several sizes, and checks CAN's formulas."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any, TypeAlias

import networkx

from eventcloud.errors import InputError
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.matching.commands import Fragments
from eventcloud.simulations.studies.routing import growth, traffic
from eventcloud.simulations.studies.routing.mesh import ZoneLayout
from eventcloud.simulations.studies.routing.wired import WiredOverlay, wire_up
from eventcloud.simulations.studies.study import Canvas, Progress, Study
from eventcloud.simulations.virtual.scheduler import Scheduler
from eventcloud.wire.messages.cloud import Settings

Row: TypeAlias = dict[str, Any]

SIZES = 16, 32, 64, 128, 256, 512, 1024

_WARM_SENDERS = 2
_WARMING_REQUESTS_PER_ZONE = 5
_STEPS = 5


def study_routing(
    sizes: Sequence[int], seed: int, progress: Progress, *, shortcuts: bool, export: Path | None
) -> Study:
    """The headline figures, and the graph exported, are those of the last size."""
    rows, done = [], count()
    alike = Scheduler(Random(seed)).run(growth.subscriptions_of_one_shape)
    for peers in sizes:

        def step(peers: int = peers) -> None:
            progress(f"{peers:,} peers", next(done), _STEPS * len(sizes))

        random = Random(f"{seed} {peers}")
        layout = ZoneLayout(peers, random)
        row, graph = Scheduler(Random(seed)).run(partial(_measure, layout, alike, random, step))
        rows.append({name: round(value, 3) for name, value in row.items()})
    if export:
        try:
            networkx.write_graphml(graph, export)
        except OSError as error:
            raise InputError(f"cannot write {export}: {error.strerror}") from None
    last = rows[-1]
    figures = {name: last[name] for name in ("mean_hops", "mean_neighbours", "peers")}
    if shortcuts:
        figures["mean_hops"] = last["shortcut_hops"]
    return Study(figures | {"shortcuts": shortcuts}, rows, _checks(rows), partial(_draw, rows))


async def _measure(
    layout: ZoneLayout, alike: list[list[Fragments]], random: Random, step: Callable[[], None]
) -> tuple[Row, "networkx.Graph[str]"]:
    """One size's row of figures, and the graph of its neighbours."""
    peers = len(layout.zones)
    requests = traffic.sample_size(peers)
    step()
    wire = partial(wire_up, layout, traffic.payload(), random)
    async with wire() as plain:
        everyone = list(plain.routers.values())
        cost = await traffic.request_cost(plain, everyone, requests, random)
        event_messages = await traffic.messages_per_event(plain, random.sample(everyone, peers))

    step()
    async with wire(replicas=Settings().replicas) as replicated:
        holders = list(replicated.routers.values())
        contacts = [len(each.directory.peers) - 1 for each in holders]
        replicated_cost = await traffic.request_cost(replicated, holders, requests, random)

    step()
    async with wire(max_shortcuts=PeerConfig().max_shortcuts) as quick:
        senders = random.sample(list(quick.routers.values()), min(peers, _WARM_SENDERS))
        warming = _WARMING_REQUESTS_PER_ZONE * peers * len(senders)
        await traffic.request_cost(quick, senders, warming, random)
        quick_cost = await traffic.request_cost(quick, senders, requests, random)
        quick_event_messages = await traffic.messages_per_event(quick, senders)

    step()
    delays_s = await traffic.lookup_delays_s(layout, random)

    step()
    graph = _graph_of(plain)
    share, size_bytes = growth.subscription_state(layout, alike)
    row = {
        "peers": peers,
        "mean_hops": cost.hops,
        "fourth_root": peers**0.25,
        "mean_neighbours": 2 * graph.number_of_edges() / peers,
        "shortcut_hops": quick_cost.hops,
        "replicated_hops": replicated_cost.hops,
        "replicated_contacts": fmean(contacts),
        "request_messages": cost.messages,
        "shortcut_request_messages": quick_cost.messages,
        "event_messages": event_messages,
        "shortcut_event_messages": quick_event_messages,
        "subscription_share": share,
        "subscription_kib": size_bytes / 1024,
        "join_contacts": await growth.join_contacts(layout, random),
        "diameter": networkx.diameter(graph),
        "mean_path": networkx.average_shortest_path_length(graph),
        "clustering": networkx.average_clustering(graph),
    }
    for component, each in delays_s.items():
        row[f"{component}_ms"] = 1000 * fmean(each)
        row[f"{component}_p95_ms"] = 1000 * each[len(each) * 95 // 100]
    return row, graph


def _graph_of(cloud: WiredOverlay) -> "networkx.Graph[str]":
    """Who knows whom, read from the peers' own directories."""
    graph: networkx.Graph[str] = networkx.Graph()
    for name, router in cloud.routers.items():
        box = router.directory.hosted[name].box
        graph.add_node(name, low=" ".join(map(str, box.low)), high=" ".join(map(str, box.high)))
        graph.add_edges_from((name, other) for other in router.directory.zones if other != name)
    return graph


def _checks(rows: list[Row]) -> dict[str, bool]:
    """Whether each claim holds, at the sizes that it is made for."""
    sizeable = [row for row in rows if row["peers"] >= 16]
    even = [row for row in rows if row["peers"] >= 256 and row["peers"].bit_count() == 1]
    verdicts = {
        "without shortcuts, payloads take n^(1/4) hops, within 20%": [
            abs(row["mean_hops"] / row["fourth_root"] - 1) <= 0.2 for row in sizeable
        ],
        "from 256 peers, an even cloud has about 8 neighbours to a peer": [
            abs(row["mean_neighbours"] - 8) <= 0.5 for row in even
        ],
        "with shortcuts, a request takes at most 1.1 hops": [
            row["shortcut_hops"] <= 1.1 for row in rows
        ],
        "from 256 peers, a join's contacts grow no faster than a greedy path": [
            row["join_contacts"] / even[0]["join_contacts"]
            <= row["mean_hops"] / even[0]["mean_hops"]
            for row in even[1:]
        ],
        "with 16 times the peers, each holds at most half as much of the subscriptions": [
            large["subscription_kib"] <= small["subscription_kib"] / 2
            for small in sizeable
            for large in sizeable
            if large["peers"] >= 16 * small["peers"]
        ],
        # A smaller cloud has so few links that there may be no bad one, or no way round it.
        "over bad links, adaptive lookups are quicker than plain greedy ones": [
            row["adaptive_ms"] < row["greedy_ms"] for row in rows if row["peers"] >= 32
        ],
    }
    return {claim: all(held) for claim, held in verdicts.items() if held}


_PANELS = {
    "Hops of a payload": {
        "mean_hops": "no shortcuts",
        "fourth_root": "n^(1/4)",
        "replicated_hops": "3 replicas",
        "shortcut_hops": "shortcuts",
    },
    "Lookup over bad links, ms": {"greedy_ms": "plain greedy", "adaptive_ms": "adaptive"},
    "Messages per event": {
        "event_messages": "no shortcuts",
        "shortcut_event_messages": "shortcuts",
    },
    "KiB on a peer, of\n10,000 subscriptions": {"subscription_kib": ""},
    "Peers that a\njoin contacts": {"join_contacts": ""},
}


def _draw(rows: list[Row], figure: Canvas) -> None:
    sizes = [row["peers"] for row in rows]
    for place, (title, lines) in enumerate(_PANELS.items(), 1):
        axes = figure.add_subplot(1, len(_PANELS), place)
        for column, label in lines.items():
            style = "k:" if column == "fourth_root" else ".-"
            axes.plot(sizes, [row[column] for row in rows], style, label=label)
        axes.set_title(title, fontsize="medium")
        axes.set_xscale("log", base=2)
        axes.set_xticks(sizes[::2], map(str, sizes[::2]))
        axes.set(xlabel="peers", ylim=(0, 1.25 * axes.get_ylim()[1]))
        if len(lines) > 1:
            axes.legend(loc="upper left", fontsize="small")
