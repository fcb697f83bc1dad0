"""How a stream numbers posts and knows them again."""

import pytest

from eventcloud.errors import InputError, TakenOverError
from eventcloud.peers.retention.commands import Sweep
from eventcloud.peers.streams.commands import RecordProgress
from eventcloud.peers.streams.tables import streams
from eventcloud.wire.messages.publishing import (
    Append,
    AppendPart,
    OpenSource,
    Post,
    Posted,
    PostPart,
)
from tests.peers.storage.zones import Zone


def post(key, data=b"", *, event=None, digest=0, upload=1, part=0):
    hashes = (n.to_bytes(16) for n in (key, event or key, digest))
    return Post("s", *hashes, upload, part, data)


def history(zone):
    return [batch.packed for batch in streams.batches(zone.tables, "s", 0, 99, 1 << 20)]


def test_a_post_is_known_by_its_key_or_its_event():
    zone = Zone()
    assert zone(post(1, b"a", event=7)) == Posted(1, True)
    assert zone(post(2, b"b")) == Posted(2, True)
    assert zone(post(1, b"a")) == Posted(1, False)
    assert zone(post(1, b"c", digest=1)) == Posted(1, False, differs=True)
    assert zone(post(3, b"d", event=7, digest=1)) == Posted(1, False)
    assert history(zone) == [b"a", b"b"]


def test_a_post_takes_over_and_mixes_with_nobodys_parts():
    zone = Zone()
    zone(OpenSource("s", "publisher", 0))
    zone(AppendPart("s", 1, 1, 0, b"P"))
    zone(PostPart("s", 5, 0, b"A"))
    zone(PostPart("s", 6, 0, b"B"))
    with pytest.raises(InputError, match="missing"):
        zone(post(1, b"x", upload=7, part=1))
    zone(post(2, b"b", upload=6, part=1))
    zone(post(3, b"a", upload=5, part=1))
    with pytest.raises(TakenOverError):
        zone(Append("s", 1, 1, 1, 1, b"p"))
    assert history(zone) == [b"Bb", b"Aa"]


def test_keys_go_with_the_history_and_waiting_parts_later():
    zone = Zone(history_s=1)
    zone(post(1))
    zone(RecordProgress({"s": 1}))
    zone(PostPart("s", 5, 0, b"A"))
    zone(PostPart("s", 6, 0, b"never finished"))
    zone.tables.now_ms = 2000
    zone(Sweep())
    assert zone(post(1, b"a", upload=5, part=1)) == Posted(2, True)
    zone.tables.now_ms = 4_000_000
    zone(Sweep())
    assert (history(zone), zone.rows("history")) == ([b"Aa"], 2)


def test_finding_a_key_does_not_read_the_history():
    zone, steps = Zone(), []
    for key in range(1, 1000):
        zone(post(key))
    zone.tables.db.set_progress_handler(lambda: steps.append(1), 1)
    zone(post(1000))
    assert len(steps) < 1000
