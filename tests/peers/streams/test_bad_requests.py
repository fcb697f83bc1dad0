"""What no proxy would send is refused before it is logged, where it would stop every leader."""

import struct
import zlib

import pytest

from eventcloud.errors import InputError, ProtocolError
from eventcloud.options import StoredOptions
from eventcloud.timing import Timing
from eventcloud.wire.messages.append import Append, Keyed
from eventcloud.wire.messages.subscribing import Subscribe
from tests.peers.simulated import READINGS, Client, simulated


def append_of(changes, triples, rest):
    body, key = struct.pack("<II", changes, triples) + rest, bytes(16)
    return Append("a", Keyed(key, key, key), struct.pack("<I", zlib.crc32(body)) + body)


WINDOWS = StoredOptions(timing=Timing("window", 1000, 1000))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (append_of(1, 0, bytes(16)), "cut short"),
        (append_of(0, 2, bytes(12)), "cut short"),
        (Subscribe("a", READINGS, "changes", options=WINDOWS), "a live query"),
        (Subscribe("a", READINGS, "bindings", since_ms=2**63), "malformed"),
    ],
)
@simulated
async def test_it_is_refused_and_the_zone_goes_on(world, bad, cause):
    await world.start_cloud(1)
    async with world.session() as session:
        with pytest.raises((InputError, ProtocolError), match=cause):
            await session.call(bad)
        client = Client(session)
        inbox = await client.subscribe(name="a")
        await client.publish([7], "a")
        assert await client.values(inbox, 1) == [7]
