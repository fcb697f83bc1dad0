"""One commit, as the leader of its streams' zone drives it through the zones that it writes to.

1. `prepare` sends each zone its rows and marks, which it holds out of sight, and gets a tick.
2. `choose_key` picks a time that is at least every tick. The caller logs that.
3. `announce` raises those zones' clocks to it. Once it is logged and announced, it has succeeded.
4. `store` has each zone reveal its part, with the versions that the graphs' headers gave.

Rows that were not prepared are stored directly, under a reservation that holds readers back. That
is the way of whatever depends on the state before the commit, and of a new leader's redo: it knows
the key from the log, and what its predecessor prepared serves as the reservation.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import trio

from eventcloud.errors import UnavailableError
from eventcloud.geometry.boxes import Box
from eventcloud.peers.commits.commands import Announce, Prepare, Prepared, Reveal
from eventcloud.peers.commits.keys import ID_BITS, CommitKey
from eventcloud.peers.commits.snapshots import boxes_of
from eventcloud.peers.overlay.payloads import AtPoints, InBoxes, Quads, Together, region
from eventcloud.peers.overlay.router import OnDelay, give_up
from eventcloud.peers.quads.commands import AssignVersions, Index
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.streams.replacing import Replacer
from eventcloud.peers.streams.slices import StreamSlice
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import Change, pack
from eventcloud.rdf.pacing import runs_of
from eventcloud.rdf.terms import Pattern, Term
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.cloud import ZoneInfo

_MARKS_AT_ONCE = 4000
_DELAY_LASTS_S = 1.0


@dataclass(eq=False)
class _Part:
    """What one round of `Prepare` carried."""

    number: int
    places: range
    boxes: dict[Box, None] = field(default_factory=dict)
    """Of the zones that hold some of it."""
    has_versions: bool = False


class Commit:
    """Some slices that take effect at one key. Every step is safe to repeat."""

    def __init__(self, leadership: Leadership, key: CommitKey | None = None) -> None:
        """A commit that is being redone has its key already."""
        self.id = key.id if key else leadership.environment.random.randrange(1, 1 << ID_BITS)
        self.key = key
        self.is_logged = False
        """Set once the pipeline has it from the log, with its key."""
        self.slices: list[StreamSlice] = []
        self.on_delay: OnDelay = give_up
        self.has_fragments = self.sees_removals = False
        """As any of its zones has said in `Prepared`."""
        self.cleared: dict[Term, int] = {}
        """Its first slices remove all that these graphs, which it replaces, held at those times."""
        self._leadership = leadership
        self._router = leadership.router
        self._least_time = 0
        self._delay: tuple[UnavailableError, float] | None = None
        self._parts: dict[StreamSlice, list[_Part]] = {}
        self._reservation: _Part | None = None
        self._part_count = 0

    def note_delay(self, error: UnavailableError) -> None:
        self._delay = error, trio.current_time()

    def raise_if_delayed(self) -> None:
        """Tells a reader who waits for it of the zone that it waits for."""
        if self._delay and trio.current_time() - self._delay[1] < _DELAY_LASTS_S:
            raise UnavailableError(str(self._delay[0]))

    def was_prepared(self, stream_slice: StreamSlice) -> bool:
        return stream_slice in self._parts

    async def prepare(
        self, stream_slice: StreamSlice, attempt: "Attempt" = lambda work: work()
    ) -> None:
        """Adds a loaded slice. `attempt` runs each round, and may repeat it."""
        self.slices.append(stream_slice)
        parts, runs, marked = list[_Part](), list(stream_slice.runs(stream_slice.changes)), 0
        replaced = {each.change.graph: None for each in stream_slice.published if each.replaces}
        for run in runs:
            parts.append(part := self._new_part(range(run[0].place, run[-1].place + 1)))
            places = list(range(max(marked, part.places.start), marked := part.places.stop))
            reserved: list[Pattern] = [(None, None, None, g) for g in replaced if run is runs[-1]]
            payload = Together(
                Quads.of(run),
                AtPoints.by_name(places, stream_slice.graph_at),
                _over(boxes_of(reserved)),
            )
            await attempt(partial(self._prepare, part, payload, reserved, stream_slice))
        self._parts[stream_slice] = parts

    async def reserve(self, patterns: list[Pattern]) -> None:
        """Makes whatever has a later key, and may read or write a match, wait for this commit."""
        self._reservation = self._new_part(range(0))
        boxes = boxes_of(patterns, with_headers=True)
        payload = Together[int](Quads([]), AtPoints([]), _over(boxes))
        await self._prepare(self._reservation, payload, patterns, StreamSlice([]))

    def drop_prepared(self) -> None:
        """Its zones drop those parts when they find that the commit has nothing more to write."""
        self.slices.clear()
        self._parts.clear()

    def _new_part(self, places: range) -> _Part:
        self._part_count += 1
        return _Part(self._part_count, places)

    async def _prepare(
        self, part: _Part, payload: Together[int], reserved: list[Pattern], of: StreamSlice
    ) -> None:
        def request_for(_: ZoneInfo, share: Together[int]) -> Prepare:
            rows = pack(share.quads.changes, by_place=True) if share.quads else b""
            marks = encode(of.marks(share.placed.items)) if share.placed else b""
            box = self._leadership.zone.box
            return Prepare(self.id, part.number, box, rows, marks, reserved if share.spread else [])

        def take(zone: ZoneInfo, share: Together[int], prepared: Prepared) -> None:
            part.boxes[zone.box] = None
            self._least_time = max(self._least_time, prepared.tick)
            self.has_fragments |= prepared.has_fragments
            self.sees_removals |= prepared.sees_removals
            for hit in prepared.hits:
                for index in hit.changes:
                    of.anchor_hits[share.quads.changes[index].place][hit.posting_list] = None

        await self._router.scatter(payload, request_for, take, self.on_delay)

    def choose_key(self, after_time: int = 0) -> CommitKey:
        """From here on, readers at or after that key wait for this commit."""
        assert self.key is None, "a commit has one key"
        time = self._leadership.logical_clock.tick(max(self._least_time, after_time + 1))
        self.key = CommitKey(time, self.id)
        return self.key

    async def announce(self, *, with_versions: bool = False) -> None:
        """`with_versions` saves a round, by asking for the first part's in this one."""
        parts = [part for some in self._parts.values() for part in some]
        first = parts[0] if parts and with_versions else None
        others = [each for each in (*parts, self._reservation) if each and each is not first]
        covered = first.boxes if first else {}
        boxes = {box: None for each in others for box in each.boxes if box not in covered}
        await self._router.scatter(_over(list(boxes)), self._announcement, None, self.on_delay)
        if first:
            await self._ask_versions(self.slices[0], first)

    async def announce_unprepared(self, stream_slice: StreamSlice) -> None:
        """For a redo, which has to find the zones by the rows."""
        for run in stream_slice.runs(stream_slice.changes):
            graphs = AtPoints[str].by_name({change.graph: None for change in run})
            payload = Together(Quads.of(run), graphs, _over([]))
            await self._router.scatter(payload, self._announcement, None, self.on_delay)

    def _announcement(self, *_: object) -> Announce:
        return Announce(self._key, None)

    @property
    def _key(self) -> CommitKey:
        assert self.key is not None
        return self.key

    async def _ask_versions(self, stream_slice: StreamSlice, part: _Part) -> None:
        replies: list[dict[int, int] | None] = []
        await self._router.scatter(
            region(*part.boxes),
            lambda *_: Announce(self._key, part.number),
            lambda _, __, reply: replies.append(reply),
            self.on_delay,
        )
        if None in replies:  # a successor has stored it, or a zone was recovered without it
            self._parts.clear()
            return
        stream_slice.set_versions({p: v for each in replies for p, v in (each or {}).items()})
        part.has_versions = True

    async def store(self, replacer: Replacer, attempt: "Attempt") -> Callable[[], Awaitable[None]]:
        """Does all but the last round, which it returns, so that matching can go on meanwhile."""
        last: Callable[[], Awaitable[None]] | None = None
        for stream_slice in self.slices:
            for part in self._parts.get(stream_slice, ()):
                await attempt(last) if last else None
                last = None
                if not part.has_versions:
                    await attempt(partial(self._ask_versions, stream_slice, part))
                if not self.was_prepared(stream_slice):
                    break
                removals = []
                if stream_slice.has_replaces and part is self._parts[stream_slice][-1]:
                    removals = await attempt(partial(self._expand, stream_slice, replacer))
                last = partial(self._reveal, stream_slice, part, removals)
            if not self.was_prepared(stream_slice):
                await attempt(last) if last else None
                await attempt(partial(self._assign_versions, stream_slice))
                removals = await attempt(partial(self._expand, stream_slice, replacer))
                rows = [
                    *(Change(c.graph, c.version, c.added, []) for c in _of_replaces(stream_slice)),
                    *(each.change for each in stream_slice.published if not each.replaces),
                    *removals,
                ]
                is_last = stream_slice is self.slices[-1]
                part_ = self._reservation if is_last else None
                last = partial(self._reveal, stream_slice, part_, rows)
            if len(self.slices) > 1:
                stream_slice.shrink()

        async def finish() -> None:
            await attempt(last) if last else None
            if self._reservation and self._reservation.boxes:
                await attempt(partial(self._reveal, StreamSlice([]), self._reservation, []))

        return finish

    async def _assign_versions(self, stream_slice: StreamSlice) -> None:
        await stream_slice.load(self._leadership)
        # One run after another, so that a graph's versions follow the order of the places.
        for run in runs_of(range(len(stream_slice.published)), _MARKS_AT_ONCE):
            replies = await self._router.ask_by_name(
                run,
                lambda places: AssignVersions(stream_slice.marks(places), self._key),
                self.on_delay,
                stream_slice.graph_at,
            )
            stream_slice.versions |= {
                p: v for reply in replies for p, v in zip(*reply, strict=True)
            }
        stream_slice.set_versions({})
        if max(stream_slice.versions.values(), default=1) > 1:
            # A deposed leader can be given a fresh version for a publication that its successor
            # finished and that was since pruned. Storing it under that would undo later deletes.
            await self._leadership.read_barrier()

    async def _expand(self, stream_slice: StreamSlice, replacer: Replacer) -> list[Change]:
        if not stream_slice.has_replaces:
            return []
        await stream_slice.load(self._leadership)
        reader = QuadReader(self._router, self._key.just_before, self.on_delay)
        overflow = partial(self._reveal, stream_slice, None)
        return await replacer.expand(stream_slice, reader, overflow, self.cleared)

    async def _reveal(self, of: StreamSlice, part: _Part | None, rows: list[Change]) -> None:
        """Stores the rows, and reveals the part in each zone once that has its share of them."""
        runs = list(of.runs(rows)) or [[]]
        for run in runs[:-1] if part else runs:
            await self._router.scatter(Quads.of(run), self._index, None, self.on_delay)
        if part is None:
            return
        versions = {place: of.versions[place] for place in part.places if place in of.versions}
        reveal, unrevealed = partial(Reveal, self._key, part.number, versions), list[Box]()

        def request_for(zone: ZoneInfo, share: Together[None]) -> Reveal | Index | None:
            if rows and zone.box not in share.spread.boxes:  # merged, so it may get two shares
                unrevealed.append(zone.box)
                return self._index(zone, share.quads) if share.quads else None
            return reveal(pack(share.quads.changes) if share.quads else b"")

        payload = Together[None](Quads.of(runs[-1]), AtPoints([]), _over(list(part.boxes)))
        await self._router.scatter(payload, request_for, None, self.on_delay)
        await self._router.scatter(_over(unrevealed), lambda *_: reveal(), None, self.on_delay)
        if part is self._reservation:
            self._reservation = None

    def _index(self, _: ZoneInfo, share: Quads) -> Index:
        return Index(pack(share.changes), self._key)


Attempt = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Runs a step, perhaps again and again until it succeeds."""


def _over(boxes: list[Box]) -> InBoxes[None]:
    return InBoxes([(None, boxes)] if boxes else [])


def _of_replaces(stream_slice: StreamSlice) -> list[Change]:
    return [each.change for each in stream_slice.published if each.replaces]
