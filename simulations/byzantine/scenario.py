"""One seed's run of a Byzantine cloud. The cheats go on to the end, through the calm too."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random

from eventcloud.simulations.byzantine.cheats import KINDS, Gang
from eventcloud.simulations.byzantine.world import ByzantineWorld
from eventcloud.simulations.faults.plan import Plan, plan_for
from eventcloud.simulations.faults.scenario import (
    LIMIT_S,
    SeedResult,
    result_of,
    run_workload,
    start_cloud,
)
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.messages.cloud import Settings

_LOSSES = "wiped disk", "damaged disk"
_ZONES = 3, 1, 2, 1, 2
"""By the seed's remainder."""


def run_seed(seed: int, echo: Callable[[str], None] | None = None) -> SeedResult:
    """`echo` is given each line of the trace."""

    def run(trace: Trace) -> None:
        run_simulation(seed, partial(_run, seed), trace=trace, limit_s=LIMIT_S, kind=ByzantineWorld)

    return result_of(seed, run, echo)


def _plan_for(seed: int, zones: int, faults: int, cheats: int, random: Random) -> Plan:
    """That of `simulate faults`, without what this mode refuses.

    A peer that has lost its disk is one of the f until it has reported, so that happens only in
    seeds with fewer cheats. One with an old disk would contradict itself, as the cheats do anyway.
    """
    usual, replicas = plan_for(seed), 3 * faults + 1
    weights = (
        usual.fault_weights | {"old disk": 0} | dict.fromkeys(_LOSSES, 1.5 * (cheats < faults))
    )
    kept = {name: getattr(usual.settings, name) for name in ("rebuild_after_s", "history_s")}
    return replace(
        usual,
        peers=zones * replicas + random.choice([0, 0, 1]),
        settings=Settings(replicas=replicas, lease_s=usual.settings.lease_s, **kept),
        storm_s=random.uniform(4, 10),
        fault_gap_s=random.choice([0.5, 1.0, 3.0]),
        fault_weights=weights,
        timings=(),
        derives=False,
        workers=0,
        takers=0,
        cuts_links=False,
        backs_up=False,
        wrong_clock_s=0,
    )


async def _run(seed: int, world: ByzantineWorld) -> None:
    random = Random(f"{seed} byzantine")
    faults, cheats = random.choice([*[(1, 1)] * 10, (1, 0), (2, 2), (2, 1)])
    zones = world.zones = _ZONES[seed % len(_ZONES)] if faults == 1 else 1
    plan = _plan_for(seed, zones, faults, cheats, random)
    kinds = random.sample(KINDS, random.choice([1, 2, 3, len(KINDS)]))
    gang = Gang(world, {kind: random.choice([0.05, 0.3, 1]) for kind in kinds})
    for zone in range(zones):
        places = random.sample(range(plan.settings.replicas), cheats)
        if places and 0 not in places and random.random() < 0.6:
            places[0] = 0  # the first leader
        world.cheats |= {f"peer-{place * zones + zone + 1}": gang.corrupt for place in places}
    world.trace.note("scenario", f"{' '.join(world.cheats) or 'nobody'} cheats: {gang.kinds}")
    await start_cloud(world, plan)
    gang.is_active = True
    await run_workload(world, plan)
    gang.is_active = False  # or its replays might never let the log stand still
    await world.check_replicas()
