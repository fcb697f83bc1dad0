"""The first half of a post, which a stream numbers itself, with no publisher open."""

from typing import NamedTuple

from eventcloud.proxies.connection.session import Session
from eventcloud.wire.messages.parts import in_parts
from eventcloud.wire.messages.publishing import PostPart


class Uploaded(NamedTuple):
    """The fields by which a `Post` or a `Forward` claims the parts."""

    upload: int
    part: int
    data: bytes


async def upload(session: Session, source: str, packed: bytes) -> Uploaded:
    """Sends a batch's leading parts, if it is large enough to have any."""
    leading, count, final = in_parts(packed)
    number = 1 + session.environment.random.getrandbits(61)
    for part, data in enumerate(leading):
        await session.call(PostPart(source, number, part, data, deflated=True))
    return Uploaded(number, count, final)
