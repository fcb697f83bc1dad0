"""The clients that write, until the storm is over, and now and then read their own writes."""

import trio

from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store
from eventcloud.simulations.faults.oracle.observations import Opening, Write
from eventcloud.simulations.faults.workload.clients import Client, Stage


class Publisher(Client):
    """Publishes as a named source. Each of its sessions takes that source over anew."""

    def __init__(self, name: str, stage: Stage, source: str, *, is_rival: bool = False) -> None:
        """A rival turns up now and then, to take the source from a publisher that is using it."""
        super().__init__(name, stage)
        self._source = source
        self._is_rival = is_rival

    async def work(self, session: Session) -> None:
        stage = self.stage
        if self._is_rival:
            await self.rest(stage.plan.storm_s / 2)
        if not stage.storm_over.is_set():
            source = await open_source(session, stage, self._source)
            self.note(f"opened {source.name} at #{source.sequence}")
            await self._publish_bursts(session, source)
        if stage.storm_over.is_set():
            self.done.set()

    async def _publish_bursts(self, session: Session, source: Source) -> None:
        unfinished: list[Write] = []
        while not self.stage.storm_over.is_set():
            for _ in range(self.random.choice([1, 1, 2, 3])):
                unfinished.append(write := await publish(session, self.stage, source))
                self.note(f"publishes {write} to {' '.join(write.graphs)}")
                if self.random.random() < 0.3:
                    await trio.sleep(self.random.uniform(0, 4 * self.stage.plan.delay_s))
            for write in unfinished:
                assert write.place
                await source.wait_until_durable(write.place[1])
                write.acknowledged = min(write.acknowledged, self.ledger.now())
            self.note(f"acknowledged up to {write}")
            self.stage.acknowledged.notify()
            if self.random.random() < 0.4:
                await source.flush()
                while unfinished:
                    unfinished.pop().finished = self.ledger.now()
                self.note(f"flushed up to {write}")
                await self.look(session, self.random.choice(write.added + write.removed))
            if self._is_rival:
                return
            await self.rest(self.stage.plan.write_gap_s)


class Editor(Client):
    """Puts and deletes through unnamed sources, and waits for each write to finish."""

    async def work(self, session: Session) -> None:
        store, source = Store(session), Source(session, None)
        while not self.stage.storm_over.is_set():
            write = self.stage.author.begin_write()
            self.note(f"puts {write} in {' '.join(write.graphs)}")
            if write.removed:
                # The store's deletes first read what to remove, which the ledger could not know.
                await source.submit(Publication.of(write.added, write.removed, session.limits))
                await source.flush()
            else:
                await store.put(write.added.copy)
            write.acknowledged = write.finished = self.ledger.now()
            await self.look(session, self.random.choice(write.added + write.removed))
            await self.rest(2 * self.stage.plan.write_gap_s)
        self.done.set()


async def open_source(session: Session, stage: Stage, name: str) -> Source:
    source, begun = Source(session, name), stage.ledger.now()
    await source.open()
    stage.ledger.openings.append(Opening(name, begun, source.sequence, source.bookmark))
    return source


async def publish(session: Session, stage: Stage, source: Source) -> Write:
    write = stage.author.begin_write()
    publication = Publication.of(write.added, write.removed, session.limits)
    publication.bookmark = write.stamp
    write.place = source.name, await source.submit(publication)
    return write
