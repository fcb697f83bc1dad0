"""Runs transactions, on the leader of the zone that holds each one's source.

1. What it knows beforehand is staged and prepared, as a commit without a key.
2. It reserves what else it may write, and chooses and announces its key. From here on, whatever has
   a later key and could meet those writes waits for it.
3. It is evaluated in the state just before that key, which waits only for earlier keys.
4. One log entry holds its publications and its key. The pipeline then stores and matches them.

So concurrent transactions give what they would one by one, in the order of their keys, and none has
to be tried again. Until step 4 nothing is logged but uploads. If it ends before that, by an error
or with its client or its leader, each zone drops its share as soon as it asks after it.
"""

import trio

from eventcloud.errors import AccessError, Error, InputError
from eventcloud.peers.access.graphs import check_writable, prefixes_of
from eventcloud.peers.access.rights import has_right
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.commits.snapshots import boxes_of, choose_snapshot
from eventcloud.peers.dispatch import serves
from eventcloud.peers.quads.commands import Versions
from eventcloud.peers.query.evaluator import Evaluator
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.streams.commit import Commit
from eventcloud.peers.streams.service import StreamService
from eventcloud.peers.transactions.actions import Context, action_of
from eventcloud.peers.transactions.commands import CommitTransaction
from eventcloud.peers.transactions.staging import Staging
from eventcloud.peers.transactions.tables.commits import outcome_of
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.peers.zones.replica import ProposedCommand
from eventcloud.rdf.batch import pack
from eventcloud.rdf.terms import Pattern
from eventcloud.sparql.steps import Count
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.transactions import Outcome, Precondition, Remove, Transact

_AT_ONCE = 64
_EVERY_SEQUENCE = 1 << 62


class TransactionService(LeaderService):
    def __init__(self, leadership: Leadership, evaluator: Evaluator) -> None:
        super().__init__(leadership)
        self._evaluator = evaluator
        self._slots = trio.Semaphore(_AT_ONCE)

    @property
    def _streams(self) -> StreamService:
        return self.leadership.service(StreamService)

    @serves(Transact, rights=["write"])
    async def _transact(self, request: Transact) -> Outcome:
        check_transaction(request)
        if not (outcome := await self._logged(request)):
            try:
                async with self._slots:
                    outcome = await self._run(request)
            except Error:
                if not (outcome := await self._logged(request)):  # by an earlier attempt
                    raise
        await self._streams.await_recorded(request.source, _EVERY_SEQUENCE)
        return outcome

    async def _logged(self, request: Transact) -> Outcome | None:
        read = self.leadership.read_local
        return await read(outcome_of, request.source, request.grant, inline=True)

    async def _run(self, request: Transact) -> Outcome:
        commit, open_commits = Commit(self.leadership), self._streams.pipeline.open
        open_commits[commit.id] = commit
        try:
            command = await self._evaluate(request, commit)
            await self.leadership.admit(command)
            proposal = self.leadership.propose(command)
        except BaseException:
            del open_commits[commit.id]
            raise
        self.leadership.start_soon(self._close_unless_logged, commit, proposal)
        return await proposal.reply()  # type: ignore[no-any-return]

    async def _close_unless_logged(self, commit: Commit, proposal: ProposedCommand) -> None:
        """It goes on even if the client has gone: only the log can say what became of it."""
        await proposal.applied.wait()
        if not commit.is_logged:
            del self._streams.pipeline.open[commit.id]

    async def _evaluate(self, request: Transact, commit: Commit) -> CommitTransaction:
        source, grant, condition = request.source, request.grant, request.precondition
        staging = Staging(self.leadership, commit, source, grant)
        action = action_of(request.action, Context(self._evaluator, staging, grant))
        await action.stage()
        commit.cleared = dict.fromkeys(action.cleared_graphs, action.cleared_at or 0)
        checked: list[Pattern] = [(None, None, None, condition.graph)] if condition else []
        await commit.reserve([*action.writes, *checked])
        # A zone that it reserves gives a tick above all that has succeeded there. Others are asked.
        only_read = [pattern for pattern in action.reads if pattern not in action.writes]
        key = commit.choose_key((await choose_snapshot(self.router, boxes_of(only_read))).time)
        await commit.announce()
        if condition and (version := await self._failure(condition, key.just_before)) is not None:
            commit.drop_prepared()
            staging.clear()
            last, outcome = None, Outcome(failed_at=version)
        else:
            last, outcome = await action.evaluate(key.just_before)
        if last or not staging.batches:  # even no change is logged, lest a late copy make one
            await staging.add(last or pack([]), is_last=True)
        return CommitTransaction(source, key, staging.finished(), outcome, grant)

    async def _failure(self, condition: Precondition, before: CommitKey) -> int | None:
        """The graph's version, if the condition does not hold."""
        graph = condition.graph
        [version] = (await self.router.ask_at(graph, Versions([graph], before))).versions
        holds = condition.allows(version)
        if holds and condition.has_quads is not None:
            [count] = await QuadReader(self.router, before).count(
                Count([(None, None, None, graph)], 1)
            )
            holds = bool(count) == condition.has_quads
        return None if holds else version


def check_transaction(request: Transact) -> None:
    if not request.source.startswith(UNNAMED):
        raise InputError("a transaction needs an unnamed source of its own")
    if isinstance(remove := request.action, Remove):
        shapes = {tuple(term is None for term in pattern) for pattern in remove.patterns}
        if len(shapes) != 1 or len(remove.versions) not in (0, len(remove.patterns)):
            raise InputError("a removal's patterns are malformed")
    if request.precondition:
        check_writable(prefixes_of(request.grant), [request.precondition.graph])
        if not has_right(request.grant, "read"):
            raise AccessError("a conditional write needs the read right too")
