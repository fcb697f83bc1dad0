"""One seed's run, from an empty world to the oracle's checks.

1. A cloud and the workload's clients start.
2. In the *storm*, faults are injected while the clients work.
3. In the *calm*, the faults have ended, and the cloud must become healthy.
4. The tracker is switched off for good. The last writes and reads have to work without it.
5. The oracle checks all that the clients saw, and what the disks hold.
"""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import trio

from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.simulations.faults.link_cuts import LinkCuts
from eventcloud.simulations.faults.oracle.derived import check_derived
from eventcloud.simulations.faults.oracle.disks import check_replicas
from eventcloud.simulations.faults.oracle.history import History, reconstruct, require
from eventcloud.simulations.faults.oracle.ledger import check_ledger
from eventcloud.simulations.faults.oracle.notifications import check_history
from eventcloud.simulations.faults.oracle.observations import NEVER, Observations
from eventcloud.simulations.faults.oracle.spaces import check_transactions, set_spaces_aside
from eventcloud.simulations.faults.oracle.windows import check_timed
from eventcloud.simulations.faults.plan import DAY_S, SHORT_EXPIRY, Plan, plan_for
from eventcloud.simulations.faults.reactions import count_reactions
from eventcloud.simulations.faults.storm import Storm
from eventcloud.simulations.faults.workload import expiring, unattended
from eventcloud.simulations.faults.workload.backups import BackupMaker, Backups
from eventcloud.simulations.faults.workload.clients import Scenario, WorkloadClient, read
from eventcloud.simulations.faults.workload.events import WriteGenerator
from eventcloud.simulations.faults.workload.groups import group_workers
from eventcloud.simulations.faults.workload.ledger import ledger_clients, read_ledger
from eventcloud.simulations.faults.workload.spaces import SpaceWorker, drain
from eventcloud.simulations.faults.workload.subscribers import OrderObserver, SubscribingClient
from eventcloud.simulations.faults.workload.writers import open_source, publish, writing_clients
from eventcloud.simulations.machines import Machine
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.simulations.world import SimulationError, World, run_simulation, within
from eventcloud.wire.messages.publishing import AwaitProgress, ListSources, OpenSource

_PATIENCE_S = 90.0
LIMIT_S = 900.0
_Clients = list[WorkloadClient]
_LAST_PUBLISHER = "auditor"


@dataclass(frozen=True)
class SeedResult:
    """How one seed's run ended. `failure` is None if every guarantee held."""

    seed: int
    failure: str | None
    digest: str
    virtual_s: float
    counts: dict[str, dict[str, int]]


def run_seed(
    seed: int, peers: int | None = None, echo: Callable[[str], None] | None = None
) -> SeedResult:
    """Runs the plan that the seed picks. `echo` is given each line of the trace."""
    return run_plan(seed, plan_for(seed, peers), echo)


def run_plan(seed: int, plan: Plan, echo: Callable[[str], None] | None = None) -> SeedResult:
    """Runs a plan, which a test may have altered. A failure is returned, and not raised."""

    def run(trace: Trace) -> None:
        with TemporaryDirectory() as folder:
            backups = Backups(Path(folder))
            run_simulation(seed, partial(_run, plan, backups), trace=trace, limit_s=LIMIT_S)
            if backups.begun:
                run_simulation(seed, backups.check_last, trace=Trace(echo), limit_s=LIMIT_S)

    return result_of(seed, run, echo)


def result_of(
    seed: int, run: Callable[[Trace], None], echo: Callable[[str], None] | None
) -> SeedResult:
    trace, failure = Trace(echo), None
    try:
        run(trace)
    except SimulationError as error:
        failure = str(error) + (f"\n{_traceback_of(error.__cause__)}" if error.__cause__ else "")
    except Exception as error:
        failure = f"an exception escaped: {error!r}\n{_traceback_of(error)}"
    counts = {group: dict(sorted(kinds.items())) for group, kinds in sorted(trace.counts.items())}
    return SeedResult(seed, failure, trace.digest, round(trace.elapsed_s, 3), counts)


def _traceback_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error, chain=False)).rstrip()


async def _run(plan: Plan, backups: Backups, world: World) -> None:
    await start_cloud(world, plan)
    world.tasks.start_soon(count_reactions, world)
    await run_workload(world, plan, backups)
    await check_replicas(world)
    is_accused = world.trace.counts["cloud"]["accusations"]
    require(not is_accused, "no honest peer is accused", "one was")


async def start_cloud(world: World, plan: Plan) -> None:
    world.trace.note("scenario", str(plan))
    world.network.delay_s, world.sync_s = plan.delay_s, plan.sync_s
    world.capacities, world.segment_rows = plan.capacities, plan.segment_rows
    await world.start_cloud(
        plan.peers,
        plan.settings,
        log_tail_bytes=plan.log_tail_bytes,
        max_shortcuts=plan.max_shortcuts,
    )


async def run_workload(world: World, plan: Plan, backups: Backups | None = None) -> None:
    """From the clients' start until the oracle has judged what they saw."""
    observed = Observations()
    scenario = Scenario(world, plan, observed, WriteGenerator(world.random, observed, plan))
    async with world.session() as session:
        await unattended.subscribe(session, plan)
    writers, subscribers = await _start_clients(scenario, backups)

    cuts, wrong = LinkCuts(scenario), world.random.choice(world.machines)
    if plan.cuts_links:
        world.tasks.start_soon(cuts.run)
    if plan.wrong_clock_s:
        world.tasks.start_soon(_set_clock_wrong, world, plan, wrong)
    await Storm(scenario, writers + subscribers).run()
    world.trace.note("scenario", "the calm begins")
    scenario.storm_over.set()
    if plan.settings.control:  # or the cloud might never stand still to be audited
        async with world.session(_PATIENCE_S) as session:
            await operations.control(session, "balancing", "off", {})
            for role in "placement", "audit":
                await operations.control(session, role, "default", {})
    await world.until_healthy(_PATIENCE_S)
    await _wait_for(writers)
    if plan.cuts_links:
        await cuts.demand_progress()
    if plan.wrong_clock_s:
        await _put_clock_right(world, plan, wrong)

    world.tracker.crash()
    async with world.session() as session:
        if plan.takers:
            await drain(session, scenario)
        with within(_PATIENCE_S, "the logged publications were not all carried out"):
            await _settle_writes(session, scenario)
            await unattended.settle(session, plan)
        if SHORT_EXPIRY in plan.settings.expiry:
            await expiring.await_expiry(session)
        settled = observed.now()
        scenario.writes_settled.set()
        await _wait_for(subscribers)
        final_quads = await read(session, observed, "get", ANY_QUAD)
        for how in "query", "count":
            await read(session, observed, how, ANY_QUAD)
        await read_ledger(session, scenario)
        history = reconstruct(observed, final_quads)
        if backups:
            backups.ledger, backups.history = scenario.ledger, history
        with within(_PATIENCE_S, "the timed subscriptions did not come to rest"):
            await _check_unattended(session, scenario, history, settled)

    _count_work(scenario)
    check_ledger(scenario.ledger)
    expiring.set_aside(observed)
    set_spaces_aside(observed, final_quads, scenario.ledger)
    check_transactions(observed, final_quads)
    check_history(history, observed, keeps_all_history=plan.keeps_all_history)
    await world.until_healthy(_PATIENCE_S)


async def _set_clock_wrong(world: World, plan: Plan, machine: Machine) -> None:
    await trio.sleep(world.random.uniform(0, plan.storm_s / 2))
    machine.skew_s = plan.wrong_clock_s
    world.trace.count("faults", "wrong clock", f"{machine.name} by {machine.skew_s / DAY_S:+.1f} d")


async def _put_clock_right(world: World, plan: Plan, machine: Machine) -> None:
    """Waits for the status to name the wrong clock. One that is outvoted may stay wrong."""
    if machine.peer and plan.outvotes_a_clock:
        wanted = "clock", [machine.peer.directory.me.id]
        async with world.session() as session:
            with within(_PATIENCE_S, f"the status did not name the clock of {machine.name}"):
                while wanted not in _named(await operations.status(session)):  # noqa: ASYNC110
                    await trio.sleep(1)
    if not plan.outvotes_a_clock or world.random.random() < 0.5:
        machine.skew_s = 0


def _named(status: dict[str, Any]) -> list[tuple[str, list[str]]]:
    return [(problem["kind"], problem["peers"]) for problem in status["problems"]]


async def _start_clients(scenario: Scenario, backups: Backups | None) -> tuple[_Clients, _Clients]:
    """Returns those that write, and those that subscribe. The order observer starts first."""
    plan, subscriptions = scenario.plan, scenario.observed.subscriptions
    # Names seed a client's randomness and place its mailbox, so to change one changes every run.
    observer = OrderObserver("witness", scenario)
    observer.boot()
    await scenario.world.until(lambda: subscriptions and subscriptions[0].active != NEVER)
    writers = writing_clients(scenario)
    writers += (SpaceWorker(f"taker-{n + 1}", scenario) for n in range(plan.takers))
    writers += ledger_clients(scenario)
    if SHORT_EXPIRY in plan.settings.expiry:
        writers.append(expiring.ExpiringPublisher("perishables", scenario))
    if backups and plan.backs_up:
        writers.append(BackupMaker("backups", scenario, backups))
    reading = [SubscribingClient(f"subscriber-{n + 1}", scenario) for n in range(plan.subscribers)]
    workers = group_workers(scenario)
    for client in *writers, *reading, *workers:
        client.boot()
    return writers, [observer, *reading, *workers]


async def _wait_for(clients: _Clients) -> None:
    for client in clients:
        with within(_PATIENCE_S, f"in the calm, {client.host.name} did not finish"):
            await client.done.wait()


async def _settle_writes(session: Session, scenario: Scenario) -> None:
    """Makes one more write. Then takes every source over, so that no late append can follow."""
    source = await open_source(session, scenario, "source-1")
    last = await publish(session, scenario, source)
    await source.flush()
    last.acknowledged = scenario.observed.now()
    for state in await session.call(ListSources()):
        scenario.world.trace.add("cloud", "publications trimmed", state.trimmed)
        while state.publisher != _LAST_PUBLISHER:
            state = await session.call(OpenSource(state.name, _LAST_PUBLISHER, state.epoch))
        await session.call(AwaitProgress(state.name, state.sequence))
    settled = scenario.observed.now()
    for write in scenario.observed.writes:
        write.finished = min(write.finished, settled)


async def _check_unattended(
    session: Session, scenario: Scenario, history: History, settled: int
) -> None:
    """Reads the timed and the deriving subscriptions, and checks them against the history."""
    plan, trace = scenario.plan, scenario.world.trace
    events = [(write.stamp, graph) for write in history.writes.values() for graph in write.graphs]
    faults = trace.counts.get("faults", ())
    for report in await unattended.reports(session, plan):
        published_ms = {event: each.published_ms for event, each in report.origins.items()}
        by_event_time = bool(report.timing.time_property)
        times_ms = scenario.generator.times_ms if by_event_time else published_ms
        may_be_late = by_event_time or "clock skew" in faults or "wrong clock" in faults
        check_timed(report, {event: times_ms[event] for event in events}, may_be_late=may_be_late)
        trace.add("workload", f"{report.timing.kind} notifications", len(report.results))
        trace.add("workload", "late events", report.late)
    derived_events = await unattended.derived_events(session) if plan.derives else []
    check_derived(history, derived_events, settled)
    trace.add("workload", "derived events", len(derived_events))


def _count_work(scenario: Scenario) -> None:
    observed, add = scenario.observed, partial(scenario.world.trace.add, "workload")
    subscriptions, openings = observed.subscriptions, observed.openings
    add("writes", len(observed.writes))
    add("unacknowledged writes", sum(write.acknowledged == NEVER for write in observed.writes))
    add("takeovers", len(openings) - len({each.source for each in openings}))
    add("subscriptions", len(subscriptions))
    add("replays", sum(each.replays for each in subscriptions))
    add("notifications", sum(len(each.notifications) for each in subscriptions))
    add("group notifications", sum(len(each.deliveries) for each in subscriptions))
    committed = [each for each in observed.transactions if each.outcome == "committed"]
    add("committed takes", sum(len(each.taken) for each in committed))
    for entry in scenario.ledger.entries.values():
        add(f"ledger: {entry.kind}", 1)
    add(
        "ledger: writes with no answer",
        sum(e.ended == NEVER for e in scenario.ledger.entries.values()),
    )
    add("ledger: states read", len(scenario.ledger.views))
    add("reads", len(observed.reads))
