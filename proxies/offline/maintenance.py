"""Looking into a spool, and clearing it, while no publisher is using it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from eventcloud.errors import DamageError, InputError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.offline.folder import FolderPath
from eventcloud.proxies.offline.spool import Spool, quads_of
from eventcloud.proxies.offline.spooled import SpooledSource
from eventcloud.rdf.writing import nquads

log = logging.getLogger("eventcloud.spool")


class SpoolFolder:
    """The folder of a publisher's spool. `cloud.drain` sends what it holds.

    `status` and `waiting` also work beside a running publisher.
    """

    def __init__(self, path: FolderPath) -> None:
        self.path = path

    def status(self) -> dict[str, Any]:
        """How much is waiting, and what holds it up, as `eventcloud spool status --json` has it."""
        with closing(Spool.open(self.path, "inspect")) as spool:
            state = spool.state
        facts = {"source": state.source, "cloud": state.cloud or None, "waiting": spool.backlog}
        return facts | {"bytes": spool.size_bytes, "trouble": state.trouble or None}

    def waiting(self) -> Iterator[str]:
        """The waiting publications, in order, each as N-Quads."""
        with closing(Spool.open(self.path, "inspect")) as spool, closing(spool.waiting()) as found:
            yield from (nquads(quads_of(publication)) for publication in found)

    def skip(self, save: Callable[[str], object] | None = None) -> int:
        """Drops the first waiting publication, as when the cloud refuses it. Returns its number.

        `save` is first given its N-Quads, and if that raises, nothing is dropped.
        """
        with closing(Spool.open(self.path, "change")) as spool:
            first, in_flight = spool.state.delivered + 1, spool.state.flight
            if not spool.backlog:
                raise InputError(f"{spool.folder.name} is empty")
            if in_flight and in_flight.through > first:
                raise InputError("that event may be in the cloud already; drain it to find out")
            try:
                if save:
                    save(nquads(quads_of(spool.read(first - 1, 0)[0])))
            except DamageError as error:
                log.warning("%s", error)
            spool.drop(first)
        return first


async def drain(session: Session, folder: FolderPath, force: bool) -> int:
    """Sends all that a spool holds. Returns how many publications, once they are matched."""
    with closing(SpooledSource(session, Spool.open(folder, "change"), None, force=force)) as source:
        if waiting := source.sequence - source.durable:
            await source.flush()
            await source.finish()
    return waiting
