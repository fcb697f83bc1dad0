"""Runs `Work` beside the state machine, and reads for it this replica and the other zones.

A read of a snapshot is not ordered. It waits until the replica has come that far, and so every
honest one gives the same answer, whenever it is asked.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import trio

from eventcloud.errors import Error, ProtocolError, QueryError, StorageError, UnavailableError
from eventcloud.limits import MIB
from eventcloud.peers.byzantine.answers import Answers, answer_of, is_passing
from eventcloud.peers.byzantine.commands import ReadZone
from eventcloud.peers.byzantine.execution import Execution
from eventcloud.peers.byzantine.links import Links
from eventcloud.peers.byzantine.machine.snapshots import read_zone
from eventcloud.peers.byzantine.machine.step import refusal_for
from eventcloud.peers.byzantine.machine.work import (
    Ask,
    Done,
    Need,
    ReadHere,
    Until,
    Work,
    ask_one,
    resumed,
)
from eventcloud.peers.storage.disk import Disk
from eventcloud.peers.subscriptions.commands import ListHistory
from eventcloud.waiting import task_group
from eventcloud.wire.byzantine import Answer, error_from
from eventcloud.wire.codec import Request, decode, encode, request_from
from eventcloud.wire.messages.cloud import PeerId, RedirectError
from eventcloud.wire.transport.framing import MAX_MESSAGE_BYTES

_READS_AT_ONCE, _READS_FOR_ONE = 4, 2
_SHARED_S = 4
_LONGEST_WAIT_S = 10.0
"""Beside the time that a transaction may take."""
_ASK_AGAIN_AFTER_S, _FIRST_PATIENCE_S = 0.25, 2.0
_LARGEST_BYTES = MAX_MESSAGE_BYTES - MIB
_TOO_LARGE = "what it reads of another zone at once is too large to be sent"


class ZoneReader:
    def __init__(self, disk: Disk, execution: Execution, links: Links, zone: int) -> None:
        self._disk, self._execution, self._links, self._zone = disk, execution, links, zone
        self._turns = trio.Semaphore(_READS_AT_ONCE)
        self._turns_of = defaultdict[PeerId, trio.Semaphore](lambda: trio.Semaphore(_READS_FOR_ONE))

    async def run(self, work: Work[Any]) -> Any:
        """Raises `UnavailableError` if some zone keeps it waiting for too long."""
        answer: object = None
        while not isinstance(need := await self._compute(partial(resumed, work, answer)), Done):
            limits = self._execution.file.state.settings.limits
            with trio.move_on_after(_LONGEST_WAIT_S + 2 * limits.query_time_s) as waiting:
                answer = await self.answer(need)
            if waiting.cancelled_caught:
                raise UnavailableError("a zone of the cloud is unavailable")
        return need.result

    async def serve(self, caller: PeerId, request: ReadZone, answers: Answers) -> bytes:
        """The `Answer` for another zone. Its replicas all ask the same, so it is shared.

        Even a malformed request gets one, since that zone asks until f+1 have signed something.
        """
        try:
            asked = request_from(request.kind, decode(request.fields, list[Any]))
        except ProtocolError as error:
            return answer_of(0, 0, error)
        await self._until_readable(request.time, asked)  # here, so only while the caller waits
        name = request.topic[1] + b"%d" % (trio.current_time() // _SHARED_S)
        work = ask_one(request.time, self._zone, asked)
        answer = await answers.shared(name, work, self._turns_of[caller])
        return answer if len(answer) <= _LARGEST_BYTES else answer_of(0, 0, QueryError(_TOO_LARGE))

    async def answer(self, need: Need) -> object:
        """An error that every replica would be given is returned, and any other is raised."""
        try:
            if isinstance(need, Until):
                return await self._execution.until(need.holds)
            if isinstance(need, ReadHere):
                return await self._execution.file.read(need.read)
            assert isinstance(need, Ask)
            return await self._ask_all(need)
        except (StorageError, RedirectError):
            raise UnavailableError("a replica could not read its file") from None

    async def _ask_all(self, ask: Ask) -> dict[int, object] | Error:
        replies: dict[int, object] = dict.fromkeys(ask.requests)

        async def read(zone: int, request: Request[Any]) -> None:
            try:
                reading = self._read_here if zone == self._zone else partial(self._read_there, zone)
                replies[zone] = await reading(ask.time, request)
            except Exception as error:
                if is_passing(error):
                    raise
                replies[zone] = refusal_for(error)

        async with task_group() as tasks:
            for each in ask.requests.items():
                tasks.start_soon(read, *each)
        return next((each for each in replies.values() if isinstance(each, Error)), replies)

    async def _until_readable(self, time: int, request: Request[Any]) -> None:
        """A zone's history up to some block's time is settled only once it has had that block."""
        time_ms = request.through_ms if isinstance(request, ListHistory) else 0
        await self._execution.until(lambda s: s.stable >= time and s.roster.time_ms >= time_ms)

    async def _read_here(self, time: int, request: Request[Any]) -> object:
        await self._until_readable(time, request)
        later = await self._execution.file.read(partial(read_zone, request=request))
        return await self._compute(later.work)

    async def _read_there(self, zone: int, time: int, request: Request[Any]) -> object:
        asked = ReadZone(time, request.tag, encode(request))
        if len(asked.fields) > _LARGEST_BYTES:
            raise QueryError(_TOO_LARGE)
        patience_s = _FIRST_PATIENCE_S
        while True:
            try:
                agreed = await self._links.agreed(zone, asked, asked.topic, patience_s)
            except trio.TooSlowError:  # it may be waiting for a cheat alone
                agreed, patience_s = None, 2 * patience_s
            if agreed:
                if not (answer := decode(agreed, Answer)).error:
                    return decode(answer.reply, request.reply_type)
                if not is_passing(error := error_from(answer.error, answer.reply.decode())):
                    raise error
            await trio.sleep(_ASK_AGAIN_AFTER_S)

    async def _compute(self, work: Callable[[], Any]) -> Any:
        async with self._turns:
            return await self._disk.run(work)
