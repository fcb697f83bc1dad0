"""Judges takes and transactions, from what their clients were told and what the spaces end with.

Every triple is written once, by one deal. A deal that commits leaves receipts, which nobody takes,
so the store says what became of one whose client never heard. A take outside a transaction leaves
none: each that was cut short may account for one missing task.
"""

from collections import defaultdict
from dataclasses import replace

from eventcloud.rdf.terms import ANY_QUAD, Quad
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.observations import NEVER, Deal, Ledger
from eventcloud.simulations.faults.workload.queries import SPACES, TASKS, matches


def judge_deals(ledger: Ledger, final_quads: list[Quad]) -> None:
    stored = {quad for quad in final_quads if quad[3] in SPACES}
    committed = [deal for deal in ledger.deals if _has_committed(deal, stored)]
    authors = {quad: deal for deal in committed for quad in deal.written}
    for quad, moment in [*ledger.sightings, *((quad, NEVER) for quad in sorted(stored))]:
        is_lawful = quad in authors and authors[quad].commit_begun < moment
        require(is_lawful, "unseen until commit", f"{quad} was seen, and had not been committed")
    takers: dict[Quad, list[str]] = defaultdict(list)
    for deal in committed:
        for task in deal.taken:
            takers[task].append(deal.name)
    for task, names in takers.items():
        require(len(names) == 1, "taken once", f"{task} was taken by {' and '.join(names)}")
        require(
            task not in stored, "whole commits", f"{names[0]} took {task}, which is still there"
        )
    lost = [quad for quad in authors if quad not in stored and quad not in takers]
    unheard = sum(deal.is_plain and deal.told is None for deal in ledger.deals)
    require(len(lost) <= unheard, "nothing lost", f"{lost} are gone, and nobody took them")


def _has_committed(deal: Deal, stored: set[Quad]) -> bool:
    receipts = [quad for quad in deal.written if quad[3] != TASKS]
    found = [quad for quad in receipts if quad in stored]
    if deal.told == "committed" or found:
        require(deal.told != "aborted", "unseen until commit", f"{deal.name} aborted, and wrote")
        require(found == receipts, "whole commits", f"of {receipts}, only {found} are stored")
        return True
    return False


def set_spaces_aside(ledger: Ledger, final_quads: list[Quad]) -> None:
    """Turns what other clients read of the spaces into sightings, and leaves them the rest."""
    written = [quad for deal in ledger.deals for quad in deal.written]
    reads, ledger.reads = ledger.reads, []
    for read in reads:
        if not isinstance(read.found, int):
            ledger.sightings += [(quad, read.ended) for quad in read.found if quad[3] in SPACES]
            ledger.reads.append(replace(read, found=[q for q in read.found if q[3] not in SPACES]))
        elif read.pattern == ANY_QUAD:  # the last count
            in_spaces = sum(quad[3] in SPACES for quad in final_quads)
            ledger.reads.append(replace(read, found=read.found - in_spaces))
        elif not any(matches(read.pattern, quad) for quad in written):
            ledger.reads.append(read)
