"""One seed's run: a cloud at work in a storm, then a calm, then the verdict.

In the calm the cloud must become healthy. The tracker is then switched off for good, and all that
follows, from the last write to the last read, has to work without it.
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
from eventcloud.simulations.faults.oracle.derived import admit_derived
from eventcloud.simulations.faults.oracle.disks import audit_replicas
from eventcloud.simulations.faults.oracle.history import History, reconstruct, require
from eventcloud.simulations.faults.oracle.notifications import judge_by
from eventcloud.simulations.faults.oracle.observations import NEVER, Ledger
from eventcloud.simulations.faults.oracle.spaces import judge_deals, set_spaces_aside
from eventcloud.simulations.faults.oracle.windows import judge_timed
from eventcloud.simulations.faults.plan import DAY_S, PERISHING, Plan, plan_for
from eventcloud.simulations.faults.reactions import Census
from eventcloud.simulations.faults.storm import Storm
from eventcloud.simulations.faults.workload.backups import BackupMaker, Backups
from eventcloud.simulations.faults.workload.clients import Client, Stage, read
from eventcloud.simulations.faults.workload.events import Author
from eventcloud.simulations.faults.workload.expiring import (
    PerishablePublisher,
    await_expiry,
    set_perishables_aside,
)
from eventcloud.simulations.faults.workload.groups import hire
from eventcloud.simulations.faults.workload.spaces import Taker, drain
from eventcloud.simulations.faults.workload.subscribers import Subscriber, Witness
from eventcloud.simulations.faults.workload.unattended import Standing
from eventcloud.simulations.faults.workload.writers import Editor, Publisher, open_source, publish
from eventcloud.simulations.machines import Machine
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.simulations.world import SimulationError, World, run_simulation, within
from eventcloud.wire.messages.publishing import AwaitProgress, ListSources, OpenSource

_PATIENCE_S = 90.0
_LIMIT_S = 900.0
_AUDITOR = "auditor"


@dataclass(frozen=True)
class Outcome:
    seed: int
    failure: str | None
    digest: str
    virtual_s: float
    counts: dict[str, dict[str, int]]


def run_seed(
    seed: int, peers: int | None = None, echo: Callable[[str], None] | None = None
) -> Outcome:
    return run_plan(seed, plan_for(seed, peers), echo)


def run_plan(seed: int, plan: Plan, echo: Callable[[str], None] | None = None) -> Outcome:
    trace, failure = Trace(echo), None
    try:
        with TemporaryDirectory() as folder:
            backups = Backups(Path(folder))
            run_simulation(seed, partial(_play, plan, backups), trace=trace, limit_s=_LIMIT_S)
            if backups.begun:
                run_simulation(seed, backups.judge_last, trace=Trace(echo), limit_s=_LIMIT_S)
    except SimulationError as error:
        failure = str(error) + (f"\n{_spelled_out(error.__cause__)}" if error.__cause__ else "")
    except Exception as error:
        failure = f"an exception escaped: {error!r}\n{_spelled_out(error)}"
    counts = {group: dict(sorted(kinds.items())) for group, kinds in sorted(trace.counts.items())}
    return Outcome(seed, failure, trace.digest, round(trace.elapsed_s, 3), counts)


def _spelled_out(error: BaseException) -> str:
    return "".join(traceback.format_exception(error, chain=False)).rstrip()


async def _play(plan: Plan, backups: Backups, world: World) -> None:
    world.trace.note("scenario", str(plan))
    world.network.delay_s, world.sync_s = plan.delay_s, plan.sync_s
    world.capacities = plan.capacities
    await world.start_cloud(
        plan.peers,
        plan.settings,
        log_tail_bytes=plan.log_tail_bytes,
        max_shortcuts=plan.max_shortcuts,
    )
    world.tasks.start_soon(Census(world).run)
    ledger = Ledger()
    stage = Stage(world, plan, ledger, Author(world.random, ledger, plan))
    async with world.session() as session:
        await Standing(plan).subscribe(session)
    writers, subscribers = await _start_clients(stage, backups)

    cuts, wrong = LinkCuts(stage), world.random.choice(world.machines)
    if plan.cuts_links:
        world.tasks.start_soon(cuts.run)
    if plan.wrong_clock_s:
        world.tasks.start_soon(_set_clock_wrong, world, plan, wrong)
    await Storm(stage, writers + subscribers).run()
    world.trace.note("scenario", "the calm begins")
    stage.storm_over.set()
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
        await drain(session, stage)
        with within(_PATIENCE_S, "the logged publications were not all carried out"):
            await _settle_writes(session, stage)
            await Standing(plan).settle(session)
        if PERISHING in plan.settings.expiry:
            await await_expiry(session)
        settled = ledger.now()
        stage.writes_settled.set()
        await _wait_for(subscribers)
        final_quads = await read(session, ledger, "get", ANY_QUAD)
        for how in "query", "count":
            await read(session, ledger, how, ANY_QUAD)
        history = backups.history = reconstruct(ledger, final_quads)
        with within(_PATIENCE_S, "the timed subscriptions did not come to rest"):
            await _judge_standing(session, stage, history, settled)

    _count_work(stage)
    set_perishables_aside(ledger)
    set_spaces_aside(ledger, final_quads)
    judge_deals(ledger, final_quads)
    judge_by(history, ledger, keeps_all_history=plan.keeps_all_history)
    await world.until_healthy(_PATIENCE_S)
    await audit_replicas(world)
    is_accused = world.trace.counts["cloud"]["accusations"]
    require(not is_accused, "no honest peer is accused", "one was")


async def _set_clock_wrong(world: World, plan: Plan, machine: Machine) -> None:
    await trio.sleep(world.random.uniform(0, plan.storm_s / 2))
    machine.skew_s = plan.wrong_clock_s
    world.trace.count("faults", "wrong clock", f"{machine.name} by {machine.skew_s / DAY_S:+.1f} d")


async def _put_clock_right(world: World, plan: Plan, machine: Machine) -> None:
    """Once the status has named it. Where it is outvoted, it may stay wrong to the end."""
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


async def _start_clients(stage: Stage, backups: Backups) -> tuple[list[Client], list[Client]]:
    plan, watches = stage.plan, stage.ledger.watches
    witness = Witness("witness", stage)
    witness.boot()
    await stage.world.until(lambda: watches and watches[0].active != NEVER)
    writers: list[Client] = [
        *(Publisher(f"publisher-{n}", stage, f"source-{n}") for n in range(1, plan.sources + 1)),
        Publisher("rival", stage, "source-1", is_rival=True),
        Editor("editor", stage),
        *(Taker(f"taker-{n}", stage) for n in range(1, plan.takers + 1)),
    ]
    if PERISHING in plan.settings.expiry:
        writers.append(PerishablePublisher("perishables", stage))
    if plan.backs_up:
        writers.append(BackupMaker("backups", stage, backups))
    subscribers = [Subscriber(f"subscriber-{n}", stage) for n in range(1, plan.subscribers + 1)]
    workers = hire(stage)
    for client in *writers, *subscribers, *workers:
        client.boot()
    return writers, [witness, *subscribers, *workers]


async def _wait_for(clients: list[Client]) -> None:
    for client in clients:
        with within(_PATIENCE_S, f"in the calm, {client.host.name} did not finish"):
            await client.done.wait()


async def _settle_writes(session: Session, stage: Stage) -> None:
    """Makes one more write. Then takes every source over, so that no late append can follow."""
    source = await open_source(session, stage, "source-1")
    last = await publish(session, stage, source)
    await source.flush()
    last.acknowledged = stage.ledger.now()
    for state in await session.call(ListSources()):
        stage.world.trace.add("cloud", "publications trimmed", state.trimmed)
        while state.publisher != _AUDITOR:
            state = await session.call(OpenSource(state.name, _AUDITOR, state.epoch))
        await session.call(AwaitProgress(state.name, state.sequence))
    settled = stage.ledger.now()
    for write in stage.ledger.writes:
        write.finished = min(write.finished, settled)


async def _judge_standing(session: Session, stage: Stage, history: History, settled: int) -> None:
    standing, trace = Standing(stage.plan), stage.world.trace
    events = [(write.stamp, graph) for write in history.writes.values() for graph in write.graphs]
    published_ms = await standing.published_ms(session)
    for report in await standing.reports(session):
        by_event_time = bool(report.timing.time_property)
        times_ms = stage.author.times_ms if by_event_time else published_ms
        may_be_late = by_event_time or bool(
            {"clock skew", "wrong clock"} & {*trace.counts.get("faults", ())}
        )
        judge_timed(report, {event: times_ms[event] for event in events}, may_be_late=may_be_late)
        trace.add("workload", f"{report.timing.kind} notifications", len(report.told))
        trace.add("workload", "late events", report.late)
    admit_derived(history, citations := await standing.citations(session), settled)
    trace.add("workload", "derived events", len(citations))


def _count_work(stage: Stage) -> None:
    ledger, add = stage.ledger, partial(stage.world.trace.add, "workload")
    add("writes", len(ledger.writes))
    add("unacknowledged writes", sum(write.acknowledged == NEVER for write in ledger.writes))
    add("takeovers", len(ledger.openings) - len({each.source for each in ledger.openings}))
    add("subscriptions", len(ledger.watches))
    add("replays", sum(watch.replays for watch in ledger.watches))
    add("notifications", sum(len(watch.notices) for watch in ledger.watches))
    add("group notifications", sum(len(watch.handlings) for watch in ledger.watches))
    add("committed takes", sum(len(d.taken) for d in ledger.deals if d.told == "committed"))
    add("reads", len(ledger.reads))
