"""The clients that write, until the storm is over, and now and then read their own writes."""

from dataclasses import dataclass

import trio

from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store
from eventcloud.simulations.faults.oracle.observations import ObservedWrite, SourceOpening
from eventcloud.simulations.faults.workload.clients import Scenario, WorkloadClient


@dataclass(eq=False)
class PublishingClient(WorkloadClient):
    """Publishes as a named source. Each of its sessions takes that source over anew."""

    source: str
    is_rival: bool = False
    """A rival turns up now and then, to take the source from a publisher that is using it."""

    async def work(self, session: Session) -> None:
        scenario = self.scenario
        if self.is_rival:
            await self.idle(scenario.plan.storm_s / 2)
        if not scenario.storm_over.is_set():
            source = await open_source(session, scenario, self.source)
            self.note(f"opened {source.name} at #{source.sequence}")
            await self._publish_bursts(session, source)
        if scenario.storm_over.is_set():
            self.done.set()

    async def _publish_bursts(self, session: Session, source: Source) -> None:
        """Publishes a few writes at a time and waits until they are durable. Some it flushes."""
        unfinished: list[ObservedWrite] = []
        while not self.scenario.storm_over.is_set():
            for _ in range(self.random.choice([1, 1, 2, 3])):
                unfinished.append(write := await publish(session, self.scenario, source))
                self.note(f"publishes {write} to {' '.join(write.graphs)}")
                if self.random.random() < 0.3:
                    await trio.sleep(self.random.uniform(0, 4 * self.scenario.plan.delay_s))
            for write in unfinished:
                assert write.place
                await source.wait_until_durable(write.place[1])
                write.acknowledged = min(write.acknowledged, self.observed.now())
            self.note(f"acknowledged up to {write}")
            self.scenario.acknowledged.notify()
            if self.random.random() < 0.4:
                await source.flush()
                while unfinished:
                    unfinished.pop().finished = self.observed.now()
                self.note(f"flushed up to {write}")
                await self.read_near(session, self.random.choice(write.added + write.removed))
            if self.is_rival:
                return
            await self.idle(self.scenario.plan.write_gap_s)


class StoreClient(WorkloadClient):
    """Puts and deletes through unnamed sources, and waits for each write to finish."""

    async def work(self, session: Session) -> None:
        store, source = Store(session), Source(session, None)
        while not self.scenario.storm_over.is_set():
            write = self.scenario.generator.begin_write()
            self.note(f"puts {write} in {' '.join(write.graphs)}")
            if write.removed:
                # The store's deletes first read what to remove, which could not be recorded.
                await source.submit(Publication.of(write.added, write.removed, session.limits))
                await source.flush()
            else:
                await store.put(write.added.copy)
            write.acknowledged = write.finished = self.observed.now()
            await self.read_near(session, self.random.choice(write.added + write.removed))
            await self.idle(2 * self.scenario.plan.write_gap_s)
        self.done.set()


async def open_source(session: Session, scenario: Scenario, name: str) -> Source:
    """Takes a source over, and records where it resumed."""
    source, begun = Source(session, name), scenario.observed.now()
    await source.open()
    scenario.observed.openings.append(SourceOpening(name, begun, source.sequence, source.bookmark))
    return source


async def publish(session: Session, scenario: Scenario, source: Source) -> ObservedWrite:
    """Submits a new write, without waiting for it to be durable."""
    write = scenario.generator.begin_write()
    publication = Publication.of(write.added, write.removed, session.limits)
    publication.bookmark = write.stamp
    write.place = source.name, await source.submit(publication)
    return write


def writing_clients(scenario: Scenario) -> list[WorkloadClient]:
    """A publisher for each named source, a rival for the first of those, and a store client."""
    sources = range(1, scenario.plan.sources + 1)
    return [
        *(PublishingClient(f"publisher-{n}", scenario, f"source-{n}") for n in sources),
        PublishingClient("rival", scenario, "source-1", is_rival=True),
        StoreClient("editor", scenario),
    ]
