"""Runs updates, deletes and large puts. Nothing else runs meanwhile, so each is simply atomic."""

from collections import Counter
from contextlib import closing

from eventcloud.errors import AccessError, InputError
from eventcloud.limits import MIB
from eventcloud.peers.access import ownership
from eventcloud.peers.access.graphs import prefixes_of
from eventcloud.peers.access.rights import has_right
from eventcloud.peers.access.updates import check_update, would_disclose
from eventcloud.peers.byzantine.machine.admission import admit_batch
from eventcloud.peers.byzantine.machine.publishing import carry_out
from eventcloud.peers.byzantine.machine.refusals import check_repeatable
from eventcloud.peers.byzantine.machine.scanning import MeteredRun, SnapshotReader
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.quads.commands import Versions
from eventcloud.peers.quads.tables import headers
from eventcloud.peers.quads.tables.views import QuadView
from eventcloud.peers.query.evaluator import parsed
from eventcloud.peers.streams.checking import checking
from eventcloud.peers.streams.tables import parts, streams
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
from eventcloud.wire.messages.transactions import (
    Outcome,
    Precondition,
    Remove,
    Transact,
    Update,
    Write,
)
from eventcloud.wire.security.faults import refusal

_Staged = list[tuple[StagedBatch, list[Term]]]
"""Each batch with its graphs."""


@handles(Transact)
def transact(step: Step, request: Transact) -> Outcome:
    tables, source = step.tables, request.source
    check_transaction(request)
    if earlier := commits.outcome_of(tables, source, step.grant):
        return earlier
    reader = SnapshotReader(QuadView(tables), prefixes_of(step.grant))
    condition, staged = request.precondition, _Staged()
    if condition and (version := _failure(step, condition)) is not None:
        outcome = Outcome(failed_at=version)
    elif isinstance(request.action, Write):
        staged, outcome = _uploaded(step, source, request.action), Outcome()
    elif isinstance(request.action, Update):
        staged, outcome = _updating(step, reader, request.action)
    else:
        staged, outcome = _removing(step, reader, request.action)
    counts = Counter(graph for _, graphs in staged for graph in graphs)
    batches = [
        StagedBatch(b.upload, b.parts, b.digest, b.data, [g for g in graphs if counts[g] > 1])
        for b, graphs in staged or [_inline(step, pack([]))]
    ]
    commits.commit(tables, CommitTransaction(source, step.key, batches, outcome, step.grant))
    for sequence in range(len(batches)):
        carry_out(step, *streams.batches(tables, source, sequence, sequence + 1, 1))
    return outcome


def _failure(step: Step, condition: Precondition) -> int | None:
    """The graph's version, if the condition does not hold."""
    [version] = headers.versions(step.tables, Versions([condition.graph], step.key)).versions
    [count] = SnapshotReader(QuadView(step.tables)).count(
        Count([(None, None, None, condition.graph)], 1)
    )
    holds = condition.allows(version) and condition.has_quads in (None, bool(count))
    return None if holds else version


def _admitted_graphs(step: Step, packed: bytes) -> list[Term]:
    admit_batch(step, packed)
    if step.grant and step.grant.graph_prefixes:
        ownership.check_batch(packed, step.grant)
    batch = Batch(packed)
    return [batch.terms[graph] for graph in batch.graphs]


def _inline(step: Step, packed: bytes) -> tuple[StagedBatch, list[Term]]:
    return StagedBatch(0, 0, b"", packed), _admitted_graphs(step, packed)


def _uploaded(step: Step, source: str, write: Write) -> _Staged:
    staged = _Staged()
    for upload, count in enumerate(write.parts, 1):
        append = commits.append_of(source, StagedBatch(upload, count, b""))
        if len(leading := parts.leading(step.tables, append)) != count:
            raise InputError("parts of a write are missing: it may take an hour at most to send")
        at_once(checking(append, packed := b"".join(leading), step.tables.state.settings.limits))
        digest = at_once(parts.digesting(leading))
        staged.append((StagedBatch(upload, count, digest), _admitted_graphs(step, packed)))
    return staged


def _updating(step: Step, reader: SnapshotReader, update: Update) -> tuple[_Staged, Outcome]:
    limits = step.tables.state.settings.limits
    tree = parsed(parse_update, update.text, limits)
    check_update(tree, step.grant)
    check_repeatable(tree, "an update")
    evaluation = evaluate_update(tree, step.inputs(update.text.strict_default_graph))
    added, removed = MeteredRun(evaluation, reader, limits).to_end()
    check_update_size(added, removed, limits)
    outcome = Outcome() if would_disclose(tree, step.grant) else Outcome(len(added), len(removed))
    return [_inline(step, pack(changes_of(added, removed)))], outcome


def _removing(step: Step, reader: SnapshotReader, remove: Remove) -> tuple[_Staged, Outcome]:
    if not has_right(step.grant, "read"):
        raise AccessError("deleting by pattern needs the read right too")
    if remove.versions:
        raise refusal("expiry")
    limit_bytes = step.tables.state.settings.limits.publication_bytes
    with closing(WriteParts(16 * MIB, 2 * MIB, limit_bytes)) as removed:
        for page in reader.pages(remove.patterns):
            removed.add(page)
        some = removed.parts(in_order=False)
        return [_inline(step, pack(changes_of([], each))) for each in some], Outcome(
            0, removed.count
        )
