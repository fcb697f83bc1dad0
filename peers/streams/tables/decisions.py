"""The keys that a zone has chosen for its streams' publications, until those are recorded as done.

Logging a key is what commits them. A new leader redoes them with that key, and never chooses
another: a reader may have been shown the first.
"""

from collections import defaultdict

from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.storage.disk_space import Stored
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.batches import Span
from eventcloud.peers.streams.commands import Decide, RecordProgress
from eventcloud.peers.streams.tables import streams

_PROGRESS = "(source, last) IN (SELECT source, last FROM ({values}) CROSS JOIN decisions"
_PROGRESS += " ON source = column1 AND last <= column2)"


@command(Decide, inline=True)
def decide(tables: Tables, command: Decide) -> None:
    tables.state.note_commit_time(command.key.time)
    rows = [value for span in command.spans for value in (*span, *command.key, 0)]
    tables.db.change_many("INSERT OR IGNORE INTO decisions {values}", 6, rows)


@command(RecordProgress, inline=True, disk=lambda c: Stored(c.progress))
def record_progress(tables: Tables, command: RecordProgress) -> None:
    """A backup still needs the keys, to know which publications its snapshot holds."""
    streams.record_progress(tables, command.progress)
    done = [value for each in command.progress.items() for value in each]
    if tables.is_being_copied(tables.now_ms):
        tables.db.change_many(f"UPDATE decisions SET is_done = 1 WHERE {_PROGRESS}", 2, done)
    else:
        tables.db.change_many(f"DELETE FROM decisions WHERE {_PROGRESS}", 2, done)
        tables.db.execute("DELETE FROM decisions WHERE is_done")


def unfinished(tables: Tables) -> tuple[dict[CommitKey, list[Span]], list[Span]]:
    """The batches that are not recorded as done: those of each key in order, and those of none."""
    decided: dict[CommitKey, list[Span]] = defaultdict(list)
    undecided: list[Span] = []
    sql = (
        "SELECT time, commit_id FROM decisions WHERE source = ? AND last >= ? ORDER BY last LIMIT 1"
    )
    for state in streams.all_states(tables):
        for span in streams.spans_after(tables, state) if state.sequence > state.progress else ():
            key = tables.db.execute(sql, (span.source, span.last)).fetchone()
            (decided[CommitKey(*key)] if key else undecided).append(span)
    return dict(sorted(decided.items())), undecided


def last_at(tables: Tables, source: str, time: int) -> int:
    """The source's last publication in the snapshot of that time, which a backup has pinned."""
    sql = "SELECT max(last) FROM decisions WHERE source = ? AND time <= ?"
    later = "SELECT min(first) FROM decisions WHERE source = ? AND time > ?"
    if first := tables.db.scalar(later, source, time):
        return int(first) - 1
    state = streams.state_of(tables, source)
    return max(tables.db.scalar(sql, source, time) or 0, state.progress if state else 0)
