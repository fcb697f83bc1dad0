"""Cuts single links between peers for a long time, and checks that the cloud goes on meanwhile.

A lasting cut is made during the storm and kept to the end of the run, so the cloud must settle and
finish all its work by relaying. A fresh cut is made in the calm, where nothing excuses a delay.
"""

from typing import NoReturn

import networkx
import trio

from eventcloud.proxies.admin import operations
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.observations import ObservedWrite
from eventcloud.simulations.faults.workload.clients import Scenario, read
from eventcloud.simulations.faults.workload.writers import open_source, publish
from eventcloud.simulations.machines import Machine
from eventcloud.simulations.virtual.network import Partition
from eventcloud.simulations.world import within
from eventcloud.waiting import task_group

_LONGEST_DELAY_S = 10.0
_FRESH_CUT_S = 12.0
_WRITE_GAP_S = 2.0
_POLL_S = 0.25


class LinkCuts:
    """The cut links of one run. Some chain of working links always joins all the peers."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._world = scenario.world
        self._random = scenario.world.random_for("link cuts")
        self._cuts: dict[tuple[Machine, Machine], Partition] = {}

    async def run(self) -> NoReturn:
        """Makes the lasting cut, and heals it only if peers that leave make it split the cloud."""
        await trio.sleep(self._random.uniform(0, self._scenario.plan.storm_s))
        self._cut("lasting link cut")
        while True:
            await trio.sleep(_POLL_S)
            while not networkx.is_connected(self._working_links()):
                self._world.network.heal(self._cuts.popitem()[1])

    async def demand_progress(self) -> None:
        """Cuts a link in a settled cloud, and checks that every peer goes on serving clients."""
        if not (ends := self._cut("fresh link cut")) and self._cuts:
            self._world.network.heal(self._cuts.popitem()[1])
            ends = self._cut("fresh link cut")
        if not ends:
            return
        async with task_group() as tasks:
            for machine in self._world.members:
                tasks.start_soon(self._work_through, machine)
        async with self._world.session() as session:
            named = [each["peers"] for each in (await operations.status(session))["problems"]]
        one, other = (each.peer.directory for each in ends if each.peer)
        ids = sorted([one.me.id, other.me.id])
        # With shortcuts off, peers that are not neighbours never use the link between them.
        is_unused = one.is_far(other.me.id) and other.is_far(one.me.id)
        message = f"the status does not name the link between {ids}"
        require(is_unused or ids in named, "any path", message)

    async def _work_through(self, entry: Machine) -> None:
        scenario, end = self._scenario, trio.current_time() + _FRESH_CUT_S
        stalled = f"any path: through {entry.name}, a write was not stored, notified and read"
        async with self._world.session(address=entry.address) as session:
            source = None
            while trio.current_time() < end:
                with within(_LONGEST_DELAY_S, stalled):
                    source = source or await open_source(session, scenario, f"through-{entry.name}")
                    write = await publish(session, scenario, source)
                    await source.flush()
                    write.acknowledged = write.finished = scenario.observed.now()
                    await self._until_notified(write)
                    await read(session, scenario.observed, "query", (write.stamp, None, None, None))
                await trio.sleep(_WRITE_GAP_S)

    async def _until_notified(self, write: ObservedWrite) -> None:
        notifications = self._scenario.observed.subscriptions[0].notifications  # the observer's
        await self._world.until(lambda: any(each.place == write.place for each in notifications))

    def _cut(self, kind: str) -> tuple[Machine, Machine] | None:
        """Cuts a link without which the peers stay connected, if there is one. Returns its ends."""
        links = self._working_links()
        if not (spare := [ends for ends in links.edges if _is_spare(links, ends)]):
            return None
        one, other = self._random.sample(self._random.choice(spare), 2)
        one_way = self._random.random() < 0.5
        sign = ">" if one_way else "|"
        self._world.trace.count("faults", kind, f"{one.name} {sign} {other.name}")
        cut = self._world.network.partition([one.name], [other.name], one_way=one_way)
        self._cuts[one, other] = cut
        return one, other

    def _working_links(self) -> "networkx.Graph[Machine]":
        links: networkx.Graph[Machine] = networkx.complete_graph(self._world.members)
        links.remove_edges_from(self._cuts)
        return links


def _is_spare(links: "networkx.Graph[Machine]", ends: tuple[Machine, Machine]) -> bool:
    return networkx.is_connected(networkx.restricted_view(links, [], [ends]))
