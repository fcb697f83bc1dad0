"""The order in which changes go from one cloud to another. No I/O.

Additions give the same graph in any order; with removals they do not. A graph's versions say the
right order, but each source's changes reach a mailbox by themselves, and the other cloud stores
each source's by themselves too. So a graph that loses quads is put in order at both ends.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

from msgspec.structs import replace as with_fields

from eventcloud.proxies.bridges.adapter import Event
from eventcloud.rdf.terms import Term


def shrinking(events: Iterable[Event]) -> set[Term]:
    """The graphs that any of them removes from."""
    changes = (event.revision for event in events)
    return {quad[3] for each in changes for quad in (*each.removed, *each.unselected)}


def versions_in(event: Event, graphs: set[Term]) -> dict[Term, int]:
    """The version that it gave each of these graphs that it changed."""
    revision = event.revision
    quads = (*event.quads, *revision.removed, *revision.unselected)
    changed = dict.fromkeys([*(quad[3] for quad in quads), *revision.versions])
    return {graph: revision.versions.get(graph, 1) for graph in changed if graph in graphs}


def closed_length(events: Sequence[Event], length: int) -> int:
    """How many events to take, at least `length`, so that none stays that must precede them."""
    graphs, highest = shrinking(events), dict[Term, int]()
    passed: list[tuple[Term, int]] = []
    for place, event in enumerate(events if graphs else ()):
        changed = versions_in(event, graphs).items()
        passed += changed
        if place < length or any(version < highest.get(graph, 0) for graph, version in changed):
            for graph, version in passed:
                highest[graph] = max(version, highest.get(graph, 0))
            length, passed = max(length, place + 1), []
    return length


def in_order(events: list[Event]) -> list[Event]:
    """Sorts events by version within each graph that loses quads, and keeps the other order.

    Each source's stay in order, unless two sources wrote to two graphs in opposite orders. Then the
    change to one graph goes ahead of the rest of its source's.
    """
    if not (graphs := shrinking(events)):
        return events
    waiting = [(event, versions_in(event, graphs)) for event in events]
    due: dict[Term, deque[int]] = defaultdict(deque)
    for graph, version in sorted(pair for _, changed in waiting for pair in changed.items()):
        due[graph].append(version)
    ordered: list[Event] = []
    while waiting:
        left, blocked = list[tuple[Event, dict[Term, int]]](), set[tuple[str, str]]()
        for event, changed in waiting:
            source = event.origin.cloud, event.origin.source
            if source in blocked or any(due[graph][0] < n for graph, n in changed.items()):
                blocked.add(source)
                left.append((event, changed))
                continue
            ordered.append(event)
            for graph in changed:
                due[graph].popleft()
        if len(left) == len(waiting):
            graph = next(g for g, n in left[0][1].items() if due[g][0] < n)
            place = next(p for p, (_, each) in enumerate(left) if each.get(graph) == due[graph][0])
            event, changed = left[place]
            ordered.append(_part(event, graph, True))
            due[graph].popleft()
            del changed[graph]
            left[place] = _part(event, graph, False), changed
        waiting = left
    return ordered


def _part(event: Event, graph: Term, inside: bool) -> Event:
    """What it does to that graph, or else to all others."""
    revision = event.revision
    quads, removed, unselected = (
        [quad for quad in each if (quad[3] == graph) == inside]
        for each in (event.quads, revision.removed, revision.unselected)
    )
    versions = {g: n for g, n in revision.versions.items() if (g == graph) == inside}
    revision = with_fields(revision, versions=versions, removed=removed, unselected=unselected)
    return replace(event, quads=quads, revision=revision)


def in_rounds(events: list[Event]) -> list[list[Event]]:
    """Splits events into rounds, such that in each only one source changes a graph that loses
    quads.

    The sources of a round can then be sent in parallel.
    """
    if not (graphs := shrinking(events)):
        return [events]
    rounds: dict[int, list[Event]] = defaultdict(list)
    of_source: dict[tuple[str, str], int] = {}
    of_graph: dict[Term, tuple[int, tuple[str, str]]] = {}
    for event in events:
        source, changed = (event.origin.cloud, event.origin.source), versions_in(event, graphs)
        earlier = [of_graph[graph] for graph in changed if graph in of_graph]
        number = max([of_source.get(source, 0), *(n + (by != source) for n, by in earlier)])
        of_source[source] = number
        of_graph |= dict.fromkeys(changed, (number, source))
        rounds[number].append(event)
    return [rounds[number] for number in sorted(rounds)]
