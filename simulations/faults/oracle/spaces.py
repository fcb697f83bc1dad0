"""Checks takes and transactions, from what their clients were told and what the spaces end with.

Every triple is written once, by one transaction. One that commits leaves receipts, which nobody
takes, so the store says what became of a transaction whose client never heard. A take outside a
transaction leaves none: each that was cut short may account for one missing task.
"""

from collections import defaultdict
from dataclasses import replace

from eventcloud.rdf.terms import ANY_QUAD, Quad
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.ledger import Ledger
from eventcloud.simulations.faults.oracle.observations import NEVER, Observations, TransactionRecord
from eventcloud.simulations.faults.workload.queries import (
    LEDGER,
    SPACES,
    TASKS,
    is_set_aside,
    matches,
)


def check_transactions(observed: Observations, final_quads: list[Quad]) -> None:
    """Nothing may be seen before its commit, taken twice, lost, or committed in part."""
    stored = {quad for quad in final_quads if quad[3] in SPACES}
    committed = [record for record in observed.transactions if _has_committed(record, stored)]
    writers = {quad: record for record in committed for quad in record.written}
    for quad, moment in [*observed.space_reads, *((quad, NEVER) for quad in sorted(stored))]:
        is_allowed = quad in writers and writers[quad].commit_begun < moment
        require(is_allowed, "unseen until commit", f"{quad} was seen, and had not been committed")
    takers: dict[Quad, list[str]] = defaultdict(list)
    for record in committed:
        for task in record.taken:
            takers[task].append(record.name)
    for task, names in takers.items():
        require(len(names) == 1, "taken once", f"{task} was taken by {' and '.join(names)}")
        require(task not in stored, "whole commits", f"{names[0]} took {task}, yet it is there")
    lost = [quad for quad in writers if quad not in stored and quad not in takers]
    unheard = sum(record.is_plain and record.outcome is None for record in observed.transactions)
    require(len(lost) <= unheard, "nothing lost", f"{lost} are gone, and nobody took them")


def _has_committed(record: TransactionRecord, stored: set[Quad]) -> bool:
    receipts = [quad for quad in record.written if quad[3] != TASKS]
    found = [quad for quad in receipts if quad in stored]
    if record.outcome == "committed" or found:
        require(record.outcome != "aborted", "unseen until commit", f"aborted {record.name} wrote")
        require(found == receipts, "whole commits", f"of {receipts}, only {found} are stored")
        return True
    return False


def set_spaces_aside(observed: Observations, final_quads: list[Quad], ledger: Ledger) -> None:
    """Moves what other clients read of the spaces to `space_reads`, and drops the ledger."""
    written = [quad for record in observed.transactions for quad in record.written]
    written += (quad for view in ledger.views for quad in view.quads)
    written += (quad for entry in ledger.entries.values() for quad in entry.rows)
    reads, observed.reads = observed.reads, []
    for read in reads:
        if not isinstance(read.found, int):
            observed.space_reads += [(quad, read.ended) for quad in read.found if quad[3] in SPACES]
            others = [quad for quad in read.found if not is_set_aside(quad[3])]
            observed.reads.append(replace(read, found=others))
        elif read.pattern == ANY_QUAD:  # the last count
            elsewhere = sum(is_set_aside(quad[3]) for quad in final_quads)
            observed.reads.append(replace(read, found=read.found - elsewhere))
        elif read.pattern[1] != LEDGER and not any(matches(read.pattern, q) for q in written):
            observed.reads.append(read)
