"""How a stream numbers appends that have an idempotency key, and recognises their repeats."""

import pytest

from eventcloud.errors import InputError, TakenOverError
from eventcloud.peers.retention.commands import Sweep
from eventcloud.peers.streams.commands import RecordProgress
from eventcloud.peers.streams.tables import streams
from eventcloud.wire.messages.append import (
    Append,
    Appended,
    AppendPart,
    Keyed,
    Sequenced,
    UploadPart,
)
from eventcloud.wire.messages.publishing import OpenSource
from tests.peers.storage.zones import Zone


def keyed(key, data=b"", *, event=None, digest=0, upload=0, parts=0):
    hashes = (n.to_bytes(16) for n in (key, event or key, digest))
    return Append("s", Keyed(*hashes), data, parts, upload)


def history(zone):
    return [batch.packed for batch in streams.batches(zone.tables, "s", 0, 99, 1 << 20)]


def test_a_repeat_is_known_by_its_key_or_its_event():
    zone = Zone()
    assert zone(keyed(1, b"a", event=7)) == Appended(1, True)
    assert zone(keyed(2, b"b")) == Appended(2, True)
    assert zone(keyed(1, b"a")) == Appended(1, False)
    assert zone(keyed(1, b"c", digest=1)) == Appended(1, False, differs=True)
    assert zone(keyed(3, b"d", event=7, digest=1)) == Appended(1, False)
    assert history(zone) == [b"a", b"b"]


def test_it_takes_the_source_over_and_mixes_with_nobodys_parts():
    zone = Zone()
    zone(OpenSource("s", "publisher", 0))
    zone(AppendPart("s", 1, 1, 0, b"P"))
    zone(UploadPart("s", 5, 0, b"A"))
    zone(UploadPart("s", 6, 0, b"B"))
    with pytest.raises(InputError, match="missing"):
        zone(keyed(1, b"x", upload=7, parts=1))
    zone(keyed(2, b"b", upload=6, parts=1))
    zone(keyed(3, b"a", upload=5, parts=1))
    with pytest.raises(TakenOverError):
        zone(Append("s", Sequenced(1, 1, 1), b"p", 1))
    assert history(zone) == [b"Bb", b"Aa"]


def test_keys_go_with_the_history_and_waiting_parts_later():
    zone = Zone(history_s=1)
    zone(keyed(1))
    zone(RecordProgress({"s": 1}))
    zone(UploadPart("s", 5, 0, b"A"))
    zone(UploadPart("s", 6, 0, b"never finished"))
    zone.tables.now_ms = 2000
    zone(Sweep())
    assert zone(keyed(1, b"a", upload=5, parts=1)) == Appended(2, True)
    assert zone.rows("uploads") == 1
    zone.tables.now_ms = 4_000_000
    zone(Sweep())
    assert (history(zone), zone.rows("history"), zone.rows("uploads")) == ([b"Aa"], 2, 0)


def test_a_bookmark_cannot_pass_for_a_key():
    zone, key = Zone(), (1).to_bytes(16).hex()
    zone(OpenSource("s", "publisher", 0))
    zone(Append("s", Sequenced(1, 1, 1), b"a", bookmark=f"post {key} {key} {key}"))
    assert zone(keyed(1, b"b")) == Appended(2, True)


def test_finding_a_key_does_not_read_the_history():
    zone, steps = Zone(), []
    for key in range(1, 1000):
        zone(keyed(key))
    zone.tables.db.set_progress_handler(lambda: steps.append(1), 1)
    zone(keyed(1000))
    assert len(steps) < 1000
