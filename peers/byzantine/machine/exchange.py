"""Letters between zones, which arrive once and in order, and the one order of commits.

At the end of a block, whatever it has for another zone goes into the outbox as one letter. That
zone's log takes a part of it once f+1 replicas of this one have signed that part.

Commit times are a Lamport clock. A letter raises its receiver's clock to the sender's *promise*,
below which that will write no more, and the receiver then tells everyone its own. So each zone
learns up to which time it has all portions, and stores them in the order of their times.
"""

from collections import defaultdict
from functools import partial

from eventcloud.limits import MIB
from eventcloud.peers.byzantine.commands import Envelope
from eventcloud.peers.byzantine.machine import storing, tasks
from eventcloud.peers.byzantine.machine.messages import Letter, TaskResult, ZoneMessage
from eventcloud.peers.byzantine.machine.state import ChainState
from eventcloud.peers.byzantine.machine.step import Step
from eventcloud.peers.storage.sql import dump
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.security.credentials import digest_of

_PART_BYTES = 2 * MIB


def envelopes(zone: int, number: int, content: Letter | TaskResult) -> list[Envelope]:
    data = encode(content)
    whole, starts = digest_of(data), range(0, len(data), _PART_BYTES)
    return [
        Envelope(zone, number, whole, part, len(starts), data[start : start + _PART_BYTES])
        for part, start in enumerate(starts)
    ]


def is_taken(state: ChainState, sender: int, number: int) -> bool:
    """Whether the zone has had that letter, or from itself, that result."""
    return number <= (state.tasks_done if sender == state.zone else state.channels[sender].received)


def take(step: Step, sender: int, envelope: Envelope) -> None:
    """Parts may come in any order, and again."""
    state, db = step.state, step.tables.db
    if envelope.zone != state.zone or is_taken(state, sender, envelope.number):
        return
    row = sender, envelope.number, envelope.whole, envelope.part, dump(envelope)
    db.execute("INSERT OR IGNORE INTO inbox VALUES (?, ?, ?, ?, ?)", row)
    if sender != state.zone:
        while data := _take_whole(step.tables, sender, state.channels[sender].received + 1):
            _read(step, sender, decode(data, Letter))
    elif state.running and (data := _take_whole(step.tables, sender, state.running[0])):
        tasks.finish(step, decode(data, TaskResult))


def _take_whole(tables: Tables, sender: int, number: int) -> bytes | None:
    rows = "FROM inbox WHERE zone = ? AND number = ?"
    counts = f"SELECT whole, count(*) {rows} GROUP BY whole"
    for whole, count in tables.db.execute(counts, (sender, number)).fetchall():
        parts = f"SELECT data {rows} AND whole = ? ORDER BY part"
        (first,) = tables.db.load_all(Envelope, f"{parts} LIMIT 1", sender, number, whole)
        if count == first.parts:
            found = tables.db.load_all(Envelope, parts, sender, number, whole)
            tables.db.execute(f"DELETE {rows}", (sender, number))
            return b"".join(each.data for each in found)
    return None


def _read(step: Step, sender: int, letter: Letter) -> None:
    channel = step.state.channels[sender]
    channel.received += 1
    channel.owes_receipt |= bool(letter.messages)
    channel.acknowledged, channel.promised_by = letter.received, letter.promise
    step.tables.state.note_commit_time(letter.promise)
    spent = "DELETE FROM outbox WHERE zone = ? AND number <= ?"
    step.tables.db.execute(spent, (sender, letter.received))
    for message in letter.messages:
        step.attempt(partial(step.send, step.state.zone, message))


def end_block(step: Step) -> None:
    """Stores the portions whose turn has come, and writes the letters."""
    state, promise = step.state, tasks.promise(step)
    state.stable = min([promise, *(each.promised_by for each in state.others.values())])
    storing.store_due(step)
    messages: dict[int, list[ZoneMessage]] = defaultdict(list)
    for zone, message in step.outgoing:
        messages[zone].append(message)
    for zone, channel in state.others.items():
        if messages[zone] or channel.owes_receipt or promise > channel.promised_to:
            channel.sent, channel.promised_to = channel.sent + 1, promise
            channel.owes_receipt = False
            channel.awaited = channel.sent if messages[zone] else channel.awaited
            letter = Letter(promise, channel.received, messages[zone])
            rows = [
                (zone, e.number, e.part, dump(e)) for e in envelopes(zone, channel.sent, letter)
            ]
            step.tables.db.executemany("INSERT INTO outbox VALUES (?, ?, ?, ?)", rows)


def outgoing_after(tables: Tables, zone: int, after: tuple[int, int]) -> Envelope | None:
    """The next for that zone, by number and part."""
    sql = "SELECT record FROM outbox WHERE zone = ? AND (number, part) > (?, ?) "
    found = tables.db.load_all(Envelope, f"{sql} ORDER BY number, part LIMIT 1", zone, *after)
    return found[0] if found else None
