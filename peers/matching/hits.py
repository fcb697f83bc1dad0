"""Finds the subscription fragments that a slice's changes hit, once their versions are known.

A zone reports a change's hits when it prepares it, taking it for a new event. That is nearly always
all. An extension may complete a solution whose anchor lies in an earlier version, and a replace
also removes, so for those the zones are asked again.
"""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from eventcloud.geometry.boxes import pattern_box
from eventcloud.peers.matching.commands import FindHits, Hit
from eventcloud.peers.overlay.payloads import Quads, region
from eventcloud.peers.overlay.router import OnDelay, Router
from eventcloud.peers.streams.slices import StreamSlice
from eventcloud.rdf.batch import Change, pack

Found: TypeAlias = list[tuple[list[Change], list[Hit]]]
"""Some changes, with what they hit."""
Finder: TypeAlias = Callable[[list[Change], bool], Awaitable[Found]]
"""Is given changes, and whether they are replaces."""


async def find_hits(
    stream_slice: StreamSlice, find: Finder, *, has_anchors: bool = False, of_replaces: bool = True
) -> None:
    """Fills in the slice's hits, but for those that it has, or that no zone can have."""
    as_new, extensions, replaces = list[Change](), list[Change](), list[Change]()
    for each in stream_slice.published if stream_slice.versions or not has_anchors else ():
        change = each.change
        if not has_anchors and (each.replaces or change.version == 1):
            removed = [] if each.replaces else change.removed
            as_new.append(Change(change.graph, 1, change.added, removed, change.place))
        if change.version > 1 and (of_replaces or not each.replaces):
            (replaces if each.replaces else extensions).append(change)
    await note_hits(stream_slice, find, as_new, stream_slice.anchor_hits)
    await note_hits(stream_slice, find, extensions, stream_slice.change_hits)
    await note_hits(stream_slice, find, replaces, stream_slice.change_hits, are_replaces=True)


async def note_hits(
    stream_slice: StreamSlice,
    find: Finder,
    changes: list[Change],
    hits: dict[int, dict[bytes, None]],
    *,
    are_replaces: bool = False,
) -> None:
    """Adds what each change hits to `hits`, under its place."""
    for run in stream_slice.runs(changes) if changes else ():
        for asked, found in await find(run, are_replaces):
            for hit in found:
                table = stream_slice.shared_hits if hit.is_shared else hits
                for index in hit.changes:
                    table[asked[index].place][hit.posting_list] = None


async def in_zones(
    router: Router, on_delay: OnDelay, changes: list[Change], replace: bool
) -> Found:
    """The `Finder` that asks the zones where the changes' quads lie."""
    found: Found = []
    await router.scatter(
        Quads.of(change for change in changes if not change.replaces),
        lambda _, share: FindHits(pack(share.changes), replace),
        lambda _, share, hits: found.append((share.changes, hits)),
        on_delay,
    )
    for change in (each for each in changes if each.replaces):  # which could not list its removals
        unlisted = [Change(change.graph, change.version, [], change.removed, change.place)]
        await router.scatter(
            region(pattern_box((None, None, None, change.graph))),
            lambda *_: FindHits(pack(unlisted), True),  # noqa: B023
            lambda _, __, hits: found.append((unlisted, hits)),  # noqa: B023
            on_delay,
        )
    return found
