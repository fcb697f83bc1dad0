"""What commands report about pending commits, for the leader's services to follow."""

from typing import NamedTuple

from eventcloud.peers.commits.commands import Prepare


class PartPrepared(NamedTuple):
    """The zone holds a part of a commit out of sight."""

    prepare: Prepare


class PartResolved(NamedTuple):
    """That part of the commit is pending no more. None stands for all of them."""

    commit: int
    part: int | None
