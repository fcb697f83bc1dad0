"""What commands report about streams, for the leader's services to follow."""

from typing import NamedTuple

from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.streams.batches import Span
from eventcloud.wire.messages.publishing import SourceState


class SourceOpened(NamedTuple):
    """A publisher has asked to open the source."""

    state: SourceState
    is_new_epoch: bool
    """Whether that publisher has just taken it over."""


class BatchLogged(NamedTuple):
    """A source's stream has grown by a batch, which has yet to be committed."""

    span: Span


class CommitLogged(NamedTuple):
    """A source's stream has grown by some batches, together with their key."""

    key: CommitKey
    spans: list[Span]
