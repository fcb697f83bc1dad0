"""What commands report about consumer groups, for the leader's services to follow."""

from typing import NamedTuple


class PartitionsChanged(NamedTuple):
    """Partitions of these groups' mailboxes may have been assigned, acknowledged or released."""

    mailboxes: list[str]
