"""What commands report about streams, for the leader's services to follow."""

from typing import NamedTuple

from eventcloud.wire.messages.publishing import SourceState


class SourceOpened(NamedTuple):
    """A publisher has asked to open the source."""

    state: SourceState
    is_new_epoch: bool
    """Whether that publisher has just taken it over."""


class BatchLogged(NamedTuple):
    """The source's stream has grown by the publications from `first` to `last`."""

    source: str
    first: int
    last: int
    size_bytes: int
