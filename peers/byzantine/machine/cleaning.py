"""Deletes what has grown too old, and tells the other zones what this one still needs."""

from itertools import takewhile

from msgspec.structs import replace

from eventcloud.peers.byzantine.machine import tasks
from eventcloud.peers.byzantine.machine.messages import ZoneNews
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.quads.commands import Compact
from eventcloud.peers.quads.tables import headers, quads
from eventcloud.peers.retention.commands import Sweep
from eventcloud.peers.retention.tables import expiries, sweeping
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.subscriptions.commands import ForgetMarks
from eventcloud.peers.subscriptions.tables import deliveries
from eventcloud.rdf.terms import Term

_SHORTEST_PERIOD_S, _LONGEST_PERIOD_S = 0.5, 60.0
_MARKS_LAST_MS = 24 * 3600 * 1000
_FAILURES_LAST_MS = 3600 * 1000
_OLDEST_BATCH = (
    "SELECT min(time_ms) FROM history INDEXED BY history_by_time WHERE first IS NOT NULL"
)
_FIRST_VERSIONS = """SELECT version, time_ms, commit_time FROM headers
    WHERE graph = ? AND sequence > 0 ORDER BY version LIMIT 1000"""


def clean_if_due(step: Step) -> None:
    """Nothing is deleted while a replay may still need it."""
    state, settings, now_ms = step.state, step.tables.state.settings, step.roster.time_ms
    period_s = min(_LONGEST_PERIOD_S, settings.history_s / 4, settings.mailbox_s / 4)
    if not state.kept_for and now_ms >= state.cleaned_ms + 1000 * max(period_s, _SHORTEST_PERIOD_S):
        has_more = sweeping.sweep(step.tables, Sweep())
        from_ms = step.tables.db.scalar(_OLDEST_BATCH) or now_ms
        _tell_all(step, history_from_ms=from_ms, reads_from=tasks.earliest_snapshot(step))
        _forget_the_finished(step)
        if not (_prune_versions(step) or has_more):
            state.cleaned_ms = now_ms


def share_roster(step: Step) -> None:
    _tell_all(step, tight_disks=step.roster.tight_disks(), retired=step.roster.retired)


def _tell_all(step: Step, **changes: object) -> None:
    told = step.state.channels[step.state.zone].news
    if (news := replace(told, **changes)) != told:
        step.send_to_all(news)


@handles(ZoneNews)
def note(step: Step, news: ZoneNews) -> None:
    step.state.channels[news.zone].news = news


def _prune_versions(step: Step) -> bool:
    """Those whose publications have left every zone's history. Returns whether there were any."""
    tables, news = step.tables, [each.news for each in step.state.channels]
    kept_from_ms = step.roster.time_ms - int(1000 * tables.state.settings.history_s)
    before_ms = min(kept_from_ms, *(each.history_from_ms for each in news))
    time = min(each.reads_from for each in news)
    floors: dict[Term, int] = {}
    for graph in headers.prunable(tables, before_ms):
        rows = tables.db.execute(_FIRST_VERSIONS, [graph]).fetchall()
        for version, _, _ in takewhile(lambda row: row[1] < before_ms and row[2] <= time, rows):
            floors[graph] = version
    if floors:
        quads.compact(tables, Compact(floors, headers.latest_commit_time(tables, floors)))
        expiries.prune(tables, expiries.pruning(tables, floors))
    return bool(floors)


def _forget_the_finished(step: Step) -> None:
    tables, now_ms = step.tables, step.roster.time_ms
    stale = deliveries.stale_marks(tables, now_ms - _MARKS_LAST_MS)
    finished = [each for each in stale if streams.state_of(tables, each) is None]
    deliveries.forget_marks(tables, ForgetMarks(finished))
    tables.db.execute("DELETE FROM failures WHERE time_ms < ?", [now_ms - _FAILURES_LAST_MS])
