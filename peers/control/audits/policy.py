"""The role `audit`: how often replicas check one another, and how many failures accuse a peer."""

from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta

from eventcloud.peers.control.components import Component
from eventcloud.wire.messages.verdicts import Offence


class FailedCheck(NamedTuple):
    """One failure of one check."""

    offence: Offence
    detail: str
    is_silence: bool = False
    """No answer, rather than a wrong one. Bad luck looks the same, so each pass forgives one."""


def silence(offence: Offence, detail: str) -> FailedCheck:
    """A failure in which the peer gave no answer."""
    return FailedCheck(offence, detail, is_silence=True)


class Audit(Component, frozen=True):
    """Has each zone's replicas check one another.

    Off, nobody is checked or newly accused, and those who are barred stay so.
    """

    role: ClassVar[str] = "audit"
    default: ClassVar[str] = "jury"

    every_s: Annotated[float, Meta(ge=1, le=1e9)] = 60.0
    patience: Annotated[int, Meta(ge=3, le=3600)] = 5
    memory_s: Annotated[float, Meta(ge=1, le=1e9)] = 3600.0

    def is_enough(self, failures: list[FailedCheck]) -> bool:
        """Whether to accuse a peer, given its failures of one kind of check within `memory_s`."""
        raise NotImplementedError


class Jury(Audit, frozen=True):
    """Makes each check about every `every_s`, and accuses after `strikes` failures within
    `memory_s`. A request counts as dropped once `patience` later ones have been answered."""

    name: ClassVar[str] = "jury"
    strikes: Annotated[int, Meta(ge=2, le=1000)] = 3

    def is_enough(self, failures: list[FailedCheck]) -> bool:
        return len(failures) >= self.strikes
