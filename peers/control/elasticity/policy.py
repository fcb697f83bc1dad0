"""The role `elasticity`, and the autoscaler that adds peers under load and releases them later.

Every peer that has a provisioner decides for itself, from the gossiped load reports. Only one that
wants a change asks for the cloud's status, and it holds off while any peer is down, joining or
leaving. Two that decide at once do no harm, since a provisioner changes only the size that a
decision was made for.
"""

import logging
from collections import deque
from collections.abc import Sequence
from math import ceil
from statistics import fmean
from typing import Annotated, ClassVar, NamedTuple

import trio
from msgspec import Meta
from msgspec.structs import replace

from eventcloud.errors import Error
from eventcloud.peers.control.components import Component
from eventcloud.peers.control.elasticity.provisioner import Fleet
from eventcloud.peers.control.health import status
from eventcloud.peers.control.load.monitor import LoadMonitor
from eventcloud.peers.overlay.router import Router
from eventcloud.waiting import nap

log = logging.getLogger(__name__)

_POLL_S = 2.0
_MEMORY_S = 3600.0
_FADED = 0.6
"""A demand under this share of its recent peak is a burst that has ended."""
_RELEASE_EFFECT_S = 600.0
_RISEN = 2
"""By what factor clients' traffic must rise for the load to count as new."""

_Share = Annotated[float, Meta(gt=0, le=1)]
_Seconds = Annotated[float, Meta(ge=0, le=_MEMORY_S)]


class LoadSample(NamedTuple):
    """The whole cloud's load at one moment, as one peer has heard of it."""

    at_s: float
    demand: float
    """How busy the peers are, added up: the peers that the load would keep fully busy."""
    peers: int = 0
    bytes_per_s: float = 0.0
    """The traffic of clients' work, without the data that the cloud moves about by itself."""


class Elasticity(Component, frozen=True):
    """Decides how many peers the cloud should have, where its peers have a provisioner."""

    role: ClassVar[str] = "elasticity"
    default: ClassVar[str] = "thresholds"

    def wanted(self, samples: Sequence[LoadSample], peers: int, steady_s: float) -> int:
        """How many peers the cloud should have. It has had `peers` for `steady_s`.

        The samples are oldest first. The caller keeps to the bounds, and releases one peer at a
        time.
        """
        raise NotImplementedError


class Thresholds(Elasticity, frozen=True):
    """Adds peers once they have been busier than `high` for `grow_after_s`, on average. Releases
    one once the rest would have been under `low` for `shrink_after_s`. Waits `settle_s` between."""

    name: ClassVar[str] = "thresholds"
    high: _Share = 0.25
    low: _Share = 0.15
    grow_after_s: _Seconds = 14.0
    shrink_after_s: _Seconds = 30.0
    settle_s: _Seconds = 8.0

    def __post_init__(self) -> None:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be under high ({self.high:g})")

    def wanted(self, samples: Sequence[LoadSample], peers: int, steady_s: float) -> int:
        if steady_s < self.settle_s:
            return peers
        lately = _demands(samples, self.grow_after_s)
        # Reports are averages, in which a burst lingers as it fades.
        is_busy = lately and min(lately) > self.high * peers and lately[-1] > _FADED * max(lately)
        if is_busy and not self._is_caused_by_release(samples, peers):
            return min(2 * peers, ceil(lately[-1] / fmean([self.low, self.high])))
        lately = _demands(samples, self.shrink_after_s)
        return peers - 1 if lately and max(lately) < self.low * (peers - 1) else peers

    def _is_caused_by_release(self, samples: Sequence[LoadSample], peers: int) -> bool:
        """Whether the load is only the merging of a released peer's zone, and no reason to grow."""
        now = samples[-1]
        larger = [r for r in samples if r.peers > peers and now.at_s - r.at_s < _RELEASE_EFFECT_S]
        if not larger or larger[-1].demand > self.high * peers:
            return False
        calm = (r for r in larger if larger[-1].at_s - r.at_s <= self.shrink_after_s)
        return now.bytes_per_s <= _RISEN * max(each.bytes_per_s for each in calm)


def _demands(samples: Sequence[LoadSample], span_s: float) -> list[float]:
    """The demands of the last `span_s`, or none if the samples do not go back that far."""
    demands = []
    for sample in reversed(samples):
        demands.append(sample.demand)
        if samples[-1].at_s - sample.at_s >= span_s:
            return demands[::-1]
    return []


class Autoscaler:
    """Follows the policy: asks the provisioner for more peers, or has this peer leave."""

    def __init__(self, router: Router, loads: LoadMonitor, fleet: Fleet) -> None:
        self._router = router
        self._directory = router.directory
        self._loads = loads
        self._fleet = fleet
        self._samples = deque[LoadSample](maxlen=int(_MEMORY_S / _POLL_S) + 2)
        self._peers, self._changed_at = 0, trio.current_time()

    async def run(self) -> None:
        last_error = ""
        while not self._directory.me.leaving:
            try:
                await self._step()
                last_error = ""
            except Error as error:
                if last_error != (last_error := str(error)):
                    log.warning("cannot resize the cloud: %s", error)
            except Exception:  # a policy or a provisioner from outside must not stop the peer
                log.exception("cannot resize the cloud")
                await trio.sleep(30 * _POLL_S)
            await nap(_POLL_S)

    async def _step(self) -> None:
        """Adds a sample of the cloud's load, and acts if the policy wants another size."""
        policy = Elasticity.current(self._directory)
        leaving = {peer.id for peer in self._directory.peers.values() if peer.leaving}
        reports = [report for report in self._loads.reports() if report.peer not in leaving]
        if not policy or not reports:
            self._samples.clear()
            return
        demand, bytes_per_s = sum(r.busy for r in reports), sum(r.bytes_per_s for r in reports)
        self._samples.append(LoadSample(trio.current_time(), demand, len(reports), bytes_per_s))
        if len(reports) != self._peers:
            self._peers, self._changed_at = len(reports), trio.current_time()
        wanted = self._wanted(policy, self._peers)
        if wanted > self._peers:
            await self._grow(policy)
        elif wanted < self._peers:
            await self._leave(policy)

    def _wanted(self, policy: Elasticity, peers: int) -> int:
        """The policy's wish, within the fleet's bounds, and never shrinking below `replicas`."""
        wanted = policy.wanted(self._samples, peers, trio.current_time() - self._changed_at)
        wanted = min(max(wanted, self._fleet.min_peers), self._fleet.max_peers)
        return max(wanted, min(peers, self._directory.settings.replicas))

    async def _grow(self, policy: Elasticity) -> None:
        size = await self._fleet.provisioner.size()
        if size > self._peers:  # some are on their way already
            return
        found = await status(self._router)
        # Not `settled`: under the load that calls for more peers, followers may well lag.
        members = {peer for each in found.zones for peer in each.zone.replicas}
        if all(up and peer.id in members and not peer.leaving for peer, up in found.peers):
            peers = len(found.peers)
            more = self._wanted(policy, peers) - peers
            if more > 0 and peers >= size and await self._fleet.provisioner.grow(size, size + more):
                log.info("asked for %d more peers", more)

    async def _leave(self, policy: Elasticity) -> None:
        provisioner = self._fleet.provisioner
        size = await provisioner.size()
        if size <= self._fleet.min_peers or not await provisioner.may_release(size):
            return
        found = await status(self._router)
        peers = len(found.peers)
        is_spare = found.settled and peers >= size and self._wanted(policy, peers) < peers
        if is_spare and await provisioner.may_release(size):  # again, as the status took a while
            log.info("leaving, since the cloud can do with fewer than %d peers", peers)
            self._directory.announce(replace(self._directory.me, leaving=True))
