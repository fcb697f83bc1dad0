"""Backups made during the storm, and the check that restores one into a cloud of its own.

A backup must hold every write that was acknowledged before it began, each write whole or not at
all, and each source's writes without a gap. Its ledger must be one of the states that there were.
"""

from dataclasses import dataclass, field
from pathlib import Path

from eventcloud.proxies.admin.backup import backup, restore
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.store import Store, concatenate
from eventcloud.rdf.terms import ANY_QUAD, Quad
from eventcloud.simulations.faults.oracle.history import History, require
from eventcloud.simulations.faults.oracle.ledger import Ledger, LedgerRead, check_ledger
from eventcloud.simulations.faults.oracle.observations import NEVER
from eventcloud.simulations.faults.workload.clients import WorkloadClient
from eventcloud.simulations.faults.workload.queries import LEDGER, STAMP
from eventcloud.simulations.world import World


@dataclass
class Backups:
    """The backups of one run. They outlive its world, to be restored in another."""

    folder: Path
    begun: dict[Path, int] = field(default_factory=dict)
    """When each backup that was finished began."""
    history: History | None = None
    """Of the cloud that they were made of, once that is known."""

    ledger: Ledger = field(default_factory=Ledger)

    async def check_last(self, world: World) -> None:
        """Restores the last backup into an empty world, and checks it against the history."""
        assert self.history is not None
        folder, begun = self.begun.popitem()
        await world.start_cloud(1)
        async with world.session() as session:
            await restore(session, folder)
            quads = await concatenate(Store(session).pages(ANY_QUAD))
        _check_backup(self.history, begun, set(quads))
        restored = [quad for quad in quads if quad[1] == LEDGER]
        self.ledger.views.append(LedgerRead("the backup", begun, NEVER, restored))
        check_ledger(self.ledger)


@dataclass(eq=False)
class BackupMaker(WorkloadClient):
    """Makes one backup, beginning again after each failure."""

    backups: Backups

    async def work(self, session: Session) -> None:
        await self.idle(self.scenario.plan.storm_s / 2)
        begun = self.observed.now()
        folder = self.backups.folder / str(begun)
        self.note("begins a backup")
        await backup(session, folder)
        self.backups.begun[folder] = begun
        self.scenario.world.trace.count("workload", "backups", f"by {self.host.name}")
        self.done.set()


def _check_backup(history: History, begun: int, quads: set[Quad]) -> None:
    stamped = {(s, graph) for s, p, _, graph in quads if p == STAMP}
    copied = set()
    for place, write in sorted(history.writes.items()):
        found = [graph for graph in write.graphs if (write.stamp, graph) in stamped]
        require(found in ([], write.graphs), "backup", f"it has {write} in {found} alone")
        require(found or write.acknowledged > begun, "backup", f"it lacks {write}")
        if found:
            follows = place[1] == 1 or (place[0], place[1] - 1) in copied
            require(follows, "backup", f"it has {write}, and not the one before")
            copied.add(place)
    written = {quad for place in copied for quad in history.writes[place].added}
    removed = {quad for place in copied for quad in history.writes[place].removed}

    require(written - removed <= quads, "backup", f"it lacks {written - removed - quads}")
