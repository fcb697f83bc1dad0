"""What the codec refuses, beyond what the types of messages do."""

import cbor2
import pytest

from eventcloud.errors import ProtocolError
from eventcloud.wire.codec import decode, encode


def test_sets_and_references_are_refused_and_big_integers_are_not():
    shared = ["a"]
    for data in cbor2.dumps([{"a", "b"}]), cbor2.dumps([shared, shared], value_sharing=True):
        with pytest.raises(ProtocolError, match="malformed CBOR"):
            decode(data, list[list[str]])
    assert decode(encode([2**80, -(2**80)]), list[int]) == [2**80, -(2**80)]
