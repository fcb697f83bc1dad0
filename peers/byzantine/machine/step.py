"""What a handler is given, and how it is declared."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, TypeAlias, TypeVar

from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.query.evaluator import inputs_at
from eventcloud.peers.storage.tables import Tables
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.wire.codec import Request
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.network import Environment


@dataclass(frozen=True)
class Step:
    """The circumstances of one request."""

    tables: Tables
    roster: Roster
    """As the request's block leaves it."""
    grant: Grant | None
    session: bytes = b""
    """Unique to the token and its session."""

    @property
    def key(self) -> CommitKey:
        """Of whatever it writes: its number among all requests."""
        return CommitKey(self.tables.state.applied.index, 1)

    def inputs(self, strict_default_graph: bool = False) -> QueryInputs:
        """RAND() and the like are seeded by the chain, so that all replicas draw the same."""
        environment = Environment(random=Random(self.roster.digest + b"%d" % self.key.time))
        limits = self.tables.state.settings.limits
        return inputs_at(self.roster.time_ms, limits, environment, strict_default_graph)


Handler: TypeAlias = Callable[[Step, Any], object]
_Handler = TypeVar("_Handler", bound=Handler)

HANDLERS: dict[type[Request[Any]], Handler] = {}
"""All that a client may ask of a Byzantine cloud. It is complete once `blocks` is imported."""


def handles(*kinds: type[Request[Any]]) -> Callable[[_Handler], _Handler]:
    """Marks a function that gives the reply, or a `Later`. If it raises, its changes are undone."""

    def declare(handler: _Handler) -> _Handler:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return declare
