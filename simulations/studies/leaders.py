"""Compares the leader that a Byzantine cloud chooses with each fixed one, over uneven links.

Four sites each have a peer and a publisher. The sites are made up: three on one continent, of which
one has a thin uplink, and one overseas.
"""

from contextlib import nullcontext
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import Any
from unittest.mock import patch

import trio

from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.simulations.byzantine.world import ByzantineWorld
from eventcloud.simulations.studies.study import Canvas, Progress, Study
from eventcloud.simulations.world import run_simulation
from eventcloud.waiting import task_group

_PLACES_MS = {"peer-1": 110, "peer-2": 10, "peer-3": 0, "peer-4": 20}
"""On a line. The delay between two sites is their distance, one way."""
_UPLINKS = {"peer-1": 4e6, "peer-2": 2e5, "peer-3": 4e6, "peer-4": 4e6}
"""In bytes a second."""
_LOADS = {"light": 100, "heavy": 20_000}
"""The bytes of each event's literal."""
_SETTLING_S, _MEASURED_S, _GAP_S = 25.0, 20.0, 1.0


def study_leaders(seed: int, progress: Progress) -> Study:
    rows: list[dict[str, Any]] = []
    checks, runs = {}, [*((name, True) for name in _PLACES_MS), ("peer-1", False)]
    for load, size_bytes in _LOADS.items():
        for first, is_fixed in runs:
            progress("simulating", len(rows), len(_LOADS) * len(runs))
            leader, mean_ms = _measure(seed, first, is_fixed, size_bytes)
            how = "fixed" if is_fixed else "chosen"
            rows.append({"load": load, "how": how, "leader": leader, "mean_ms": round(mean_ms)})
        *fixed, chosen = (row["mean_ms"] for row in rows[-len(runs) :])
        checks[f"under {load} load, the chosen leader beats the first, fixed"] = chosen < fixed[0]
        checks[f"under {load} load, it is within 15% of the best"] = chosen < 1.15 * min(fixed)
    return Study({}, rows, checks, partial(_draw, rows))


def _measure(seed: int, first: str, is_fixed: bool, size_bytes: int) -> tuple[str, float]:
    """To fix the leader, the members are never ranked, and so keep their first order."""
    with patch.object(Roster, "_ranked", lambda roster, _: roster) if is_fixed else nullcontext():
        return run_simulation(seed, partial(_run, first, size_bytes), kind=ByzantineWorld)


async def _run(first: str, size_bytes: int, world: ByzantineWorld) -> tuple[str, float]:
    """The last leader, and the mean time from publishing an event until it is acknowledged."""
    places_ms = _PLACES_MS | {f"at-{peer[-1]}": ms for peer, ms in _PLACES_MS.items()}
    for one, other in combinations(places_ms, 2):
        world.network.slow_link(one, other, abs(places_ms[one] - places_ms[other]) / 1000)
    world.network.uplinks = dict(_UPLINKS)
    world.founders = tuple(sorted(_PLACES_MS, key=lambda name: name != first))
    await world.start_cloud()
    since, times_s = trio.current_time() + _SETTLING_S, list[float]()

    async def publish(host: str) -> None:
        async with world.session(host=world.add_client(host)) as session:
            source = Source(session, host)
            await source.open()
            while (started := trio.current_time()) < since + _MEASURED_S:
                text = world.random.randbytes(size_bytes // 2).hex()
                quad = "<urn:s>", "<urn:p>", f'"{text}"', f"<urn:{text[:16]}>"
                sequence = await source.submit(Publication.of([quad], [], session.limits))
                await source.wait_until_durable(sequence)
                times_s.extend([trio.current_time() - started] * (started > since))
                await trio.sleep(world.random.expovariate(1 / _GAP_S))

    async with task_group() as tasks:
        for host in sorted(places_ms.keys() - _PLACES_MS):
            tasks.start_soon(publish, host)
    return world.rosters[0].leaders[0], 1000 * fmean(times_s)


def _draw(rows: list[dict[str, Any]], figure: Canvas) -> None:
    for axes, load in zip(figure.subplots(1, len(_LOADS)), _LOADS, strict=True):
        some = [row for row in rows if row["load"] == load]
        axes.bar([f"{r['how']}\n{r['leader']}" for r in some], [r["mean_ms"] for r in some])
        axes.set(title=f"{load} load", ylabel="ms until acknowledged")
