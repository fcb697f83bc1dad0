"""How often a peer examines its fellows, and how much it must see before it testifies."""

from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta

from eventcloud.peers.control.components import Component
from eventcloud.wire.messages.verdicts import Offence


class Lapse(NamedTuple):
    """One failed check."""

    offence: Offence
    detail: str
    is_silence: bool = False
    """No answer, rather than a wrong one. Bad luck looks the same, so each pass forgives one."""


class Audit(Component, frozen=True):
    """Has each zone's replicas examine one another. Off, nobody is examined or newly accused, and
    those who are barred stay so."""

    role: ClassVar[str] = "audit"
    default: ClassVar[str] = "jury"

    every_s: Annotated[float, Meta(ge=1, le=1e9)] = 60.0
    patience: Annotated[int, Meta(ge=3, le=3600)] = 5
    memory_s: Annotated[float, Meta(ge=1, le=1e9)] = 3600.0

    def is_enough(self, lapses: list[Lapse]) -> bool:
        """Whether to testify, given a fellow's lapses in one check within `memory_s`."""
        raise NotImplementedError


class Jury(Audit, frozen=True):
    """Makes each check about every `every_s`, and testifies after `strikes` failures within
    `memory_s`. A request counts as dropped once `patience` later ones have been answered."""

    name: ClassVar[str] = "jury"
    strikes: Annotated[int, Meta(ge=2, le=1000)] = 3

    def is_enough(self, lapses: list[Lapse]) -> bool:
        return len(lapses) >= self.strikes
