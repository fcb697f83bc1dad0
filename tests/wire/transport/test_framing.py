import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcloud.errors import InputError, ProtocolError
from eventcloud.wire.codec import decode, encode, request_from, to_plain
from eventcloud.wire.messages.append import Append, Sequenced
from eventcloud.wire.messages.subscribing import StoredNotification
from eventcloud.wire.transport.addresses import parse_addresses
from eventcloud.wire.transport.framing import MAX_FRAME_BYTES, FrameReader, FrameWriter

seeded = settings(derandomize=True, deadline=None, max_examples=60)
sizes = st.integers(1, 100) | st.sampled_from([70_000, MAX_FRAME_BYTES, 2 * MAX_FRAME_BYTES + 1])


@seeded
@given(st.lists(st.tuples(sizes, st.booleans()), max_size=8), st.integers(1000, 300_000))
def test_messages_arrive_whole_and_each_queue_in_order(messages, read_size):
    writer, reader, arrived = FrameWriter(), FrameReader(), []
    bodies = [bytes([n]) * size for n, (size, _) in enumerate(messages)]
    for body, (_, bulk) in zip(bodies, messages, strict=True):
        writer.put(body, bulk=bulk)
    while writer.queued_bytes:
        data = writer.take()
        for start in range(0, len(data), read_size):
            reader.feed(data[start : start + read_size])
            arrived += reader.messages()
    assert sorted(arrived) == bodies
    in_bulk = [n for n, (_, bulk) in enumerate(messages) if bulk]
    assert [body[0] for body in arrived if body[0] in in_bulk] == in_bulk


def test_a_small_message_overtakes_a_large_one_that_is_under_way():
    writer, reader = FrameWriter(), FrameReader()
    writer.put(bytes(5 * MAX_FRAME_BYTES))
    reader.feed(writer.take())
    writer.put(b"heartbeat")
    reader.feed(writer.take())
    assert list(reader.messages()) == [b"heartbeat"]


@pytest.mark.parametrize(
    "start", [b"GET / HTTP/1.1", struct.pack(">BI", 0xE0, MAX_FRAME_BYTES + 1)]
)
def test_a_bad_frame_is_refused_on_its_header(start):
    reader = FrameReader()
    reader.feed(start)
    with pytest.raises(ProtocolError):
        list(reader.messages())


@seeded
@given(st.builds(StoredNotification, rows=st.none() | st.lists(st.tuples(st.none() | st.text()))))
def test_a_message_decodes_to_what_was_encoded(notification):
    assert decode(encode(notification), StoredNotification) == notification


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.binary(max_size=40))
def test_garbage_is_a_protocol_error(garbage):
    with pytest.raises(ProtocolError):
        decode(garbage, Append)


def test_fields_from_a_newer_release_are_ignored_and_bad_ones_refused():
    append = Append("source", Sequenced(1, 1, 1), b"", bookmark="bookmark")
    assert request_from(Append.tag, [*to_plain(append), "new"]) == append
    with pytest.raises(ProtocolError, match="malformed"):
        request_from(Append.tag, ["source", ["sequenced", 1, 1, 2**64], b""])


def test_addresses_are_read_as_people_type_them():
    assert parse_addresses("a:1, [::1]:2,:3,") == ["a:1", "[::1]:2", "127.0.0.1:3"]
    for bad in "", "host", "http://host:1", "host:70000":
        with pytest.raises(InputError, match="HOST:PORT"):
            parse_addresses(bad)
