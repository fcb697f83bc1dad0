"""Runs updates, deletes and large puts.

One that reads takes a commit time when its turn comes, and is evaluated on the snapshot just before
that. Until it is done, its zone promises no more than that snapshot, so no zone stores anything in
between.
"""

from collections import Counter
from contextlib import closing

from eventcloud.errors import AccessError, Error, InputError, UnavailableError
from eventcloud.limits import MIB
from eventcloud.peers.access import ownership
from eventcloud.peers.access.graphs import prefixes_of
from eventcloud.peers.access.rights import has_right
from eventcloud.peers.access.updates import check_update, would_disclose
from eventcloud.peers.byzantine.machine import tasks
from eventcloud.peers.byzantine.machine.admission import admit_batch
from eventcloud.peers.byzantine.machine.messages import CommitWrite, RunTransaction
from eventcloud.peers.byzantine.machine.publishing import carry_out
from eventcloud.peers.byzantine.machine.refusals import check_repeatable
from eventcloud.peers.byzantine.machine.scanning import MeteredRun, SnapshotReader, inputs_in
from eventcloud.peers.byzantine.machine.snapshots import batch_ending
from eventcloud.peers.byzantine.machine.state import ChainState, Circumstances
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.byzantine.machine.work import (
    ReadHere,
    Send,
    Work,
    until_done,
    until_tasks_done,
)
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.quads.commands import Versions
from eventcloud.peers.query.evaluator import parsed
from eventcloud.peers.storage.sql import dump
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.checking import checking
from eventcloud.peers.streams.tables import parts
from eventcloud.peers.transactions.actions import check_update_size
from eventcloud.peers.transactions.commands import CommitTransaction, StagedBatch
from eventcloud.peers.transactions.service import check_transaction
from eventcloud.peers.transactions.tables import commits
from eventcloud.rdf.batch import Batch, changes_of, pack
from eventcloud.rdf.pacing import at_once
from eventcloud.rdf.sorting import WriteParts
from eventcloud.rdf.terms import Term
from eventcloud.sparql.parser import parse_update
from eventcloud.sparql.steps import Count
from eventcloud.sparql.update import evaluate_update
from eventcloud.wire.byzantine import error_from, named_error
from eventcloud.wire.messages.transactions import (
    Outcome,
    Precondition,
    Remove,
    Transact,
    Update,
    Write,
)
from eventcloud.wire.security.faults import refusal
from eventcloud.wire.security.tokens import Grant

_STEPS_PER_READ = 10
"""Of several zones, which takes a round trip while every other write waits."""
_Staged = list[tuple[StagedBatch, list[Term]]]
"""Each batch with its graphs."""
_Failure = tuple[str, str]
"""An error, as `named_error` gives it."""
_Evaluated = Work[tuple[Outcome, list[bytes]]]


@handles(Transact)
def transact(step: Step, request: Transact) -> object:
    check_transaction(request)
    is_queued = step.tables.db.scalar("SELECT 1 FROM tasks WHERE writer = ?", request.source)
    if not (is_queued or _outcome(request, step.tables)):
        if isinstance(request.action, Write) and not request.precondition:
            commit(step, CommitWrite(request, step.new_time(), Outcome(), []))
        else:
            tasks.start(step, RunTransaction(request), step.clock)
    return _outcome(request, step.tables) if step.is_only_zone else _awaited(request)


def _awaited(request: Transact) -> Work[Outcome | Error]:
    """It waits for the evaluation, and then for the storing and matching that this has begun."""
    yield from until_tasks_done()
    found: Outcome | _Failure | None
    found, clock = yield ReadHere(lambda t: (_outcome(request, t), t.state.commit_time))
    if isinstance(found, Outcome):
        return (yield from until_done(clock, found))
    return error_from(*found) if found else UnavailableError("the transaction has to be run again")


def _outcome(request: Transact, tables: Tables) -> Outcome | _Failure | None:
    sql = "SELECT record FROM failures WHERE source = ?"
    failures = tables.db.load_all(tuple[str, str], sql, request.source)
    return commits.outcome_of(tables, request.source, request.grant) or next(iter(failures), None)


def _evaluate(
    tables: Tables, state: ChainState, given: Circumstances, task: RunTransaction
) -> Work[None]:
    request, reader = task.request, SnapshotReader(state.zones, given.time)
    action, condition, grant = request.action, request.precondition, request.grant
    outcome, batches = Outcome(), list[bytes]()
    if condition and (version := (yield from _failure(reader, condition))) is not None:
        outcome = Outcome(failed_at=version)
    elif not isinstance(action, Write):
        reader = SnapshotReader(state.zones, given.time, prefixes_of(grant))
        outcome, batches = yield from (
            _updating(given, reader, action, grant)
            if isinstance(action, Update)
            else _removing(given, reader, action, grant)
        )
    yield Send(state.zone, CommitWrite(request, given.time + 1, outcome, batches))


def _note_failure(step: Step, task: RunTransaction, error: Error) -> None:
    if not isinstance(error, UnavailableError):
        row = task.request.source, step.roster.time_ms, dump(named_error(error))
        step.tables.db.execute("REPLACE INTO failures VALUES (?, ?, ?)", row)


tasks.KINDS[RunTransaction] = tasks.TaskKind(_evaluate, _note_failure)


def _failure(reader: SnapshotReader, condition: Precondition) -> Work[int | None]:
    """The graph's version, if the condition does not hold."""
    graph = condition.graph
    [version] = (yield from reader.ask_about(graph, Versions([graph], reader.through))).versions
    [count] = yield from reader.count(Count([(None, None, None, graph)], 1))
    holds = condition.allows(version) and condition.has_quads in (None, bool(count))
    return None if holds else version


def _updating(
    given: Circumstances, reader: SnapshotReader, update: Update, grant: Grant | None
) -> _Evaluated:
    tree = parsed(parse_update, update.text, given.limits)
    check_update(tree, grant)
    check_repeatable(tree, "an update")
    evaluation = evaluate_update(tree, inputs_in(given, update.text.strict_default_graph))
    run = MeteredRun(evaluation, reader, given.limits, _STEPS_PER_READ if reader.zones > 1 else 1)
    added, removed = yield from run.to_end()
    check_update_size(added, removed, given.limits)
    outcome = Outcome() if would_disclose(tree, grant) else Outcome(len(added), len(removed))
    return outcome, [pack(changes_of(added, removed))]


def _removing(
    given: Circumstances, reader: SnapshotReader, remove: Remove, grant: Grant | None
) -> _Evaluated:
    if not has_right(grant, "read"):
        raise AccessError("deleting by pattern needs the read right too")
    if remove.versions:
        raise refusal("expiry")
    with closing(WriteParts(16 * MIB, 2 * MIB, given.limits.publication_bytes)) as removed:
        yield from reader.each_page(remove.patterns, removed.add)
        batches = [pack(changes_of([], each)) for each in removed.parts(in_order=False)]
        return Outcome(0, removed.count), batches


@handles(CommitWrite)
def commit(step: Step, write: CommitWrite) -> None:
    tables, request = step.tables, write.request
    source, grant = request.source, request.grant
    staged = [_inline(step, each, grant) for each in write.batches]
    if isinstance(request.action, Write) and write.outcome.failed_at is None:
        staged = _uploaded(step, source, request.action, grant)
    counts = Counter(graph for _, graphs in staged for graph in graphs)
    batches = [
        StagedBatch(b.upload, b.parts, b.digest, b.data, [g for g in graphs if counts[g] > 1])
        for b, graphs in staged or [_inline(step, pack([]), grant)]
    ]
    key = CommitKey(write.time, 1)
    commits.commit(tables, CommitTransaction(source, key, batches, write.outcome, grant))
    for last in range(1, len(batches) + 1):
        carry_out(step, batch_ending(tables, source, last), write.time)


def _admitted_graphs(step: Step, packed: bytes, grant: Grant | None) -> list[Term]:
    admit_batch(step, packed)
    if grant and grant.graph_prefixes:
        ownership.check_batch(packed, grant)
    batch = Batch(packed)
    return [batch.terms[graph] for graph in batch.graphs]


def _inline(step: Step, packed: bytes, grant: Grant | None) -> tuple[StagedBatch, list[Term]]:
    return StagedBatch(0, 0, b"", packed), _admitted_graphs(step, packed, grant)


def _uploaded(step: Step, source: str, write: Write, grant: Grant | None) -> _Staged:
    staged = _Staged()
    for upload, count in enumerate(write.parts, 1):
        append = commits.append_of(source, StagedBatch(upload, count, b""))
        if len(leading := parts.leading(step.tables, append)) != count:
            raise InputError("parts of a write are missing: it may take an hour at most to send")
        at_once(checking(append, packed := b"".join(leading), step.tables.state.settings.limits))
        digest = at_once(parts.digesting(leading))
        staged.append((StagedBatch(upload, count, digest), _admitted_graphs(step, packed, grant)))
    return staged
