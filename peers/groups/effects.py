"""What commands report about consumer groups, for the leader's services to follow."""

from typing import NamedTuple


class PartitionsChanged(NamedTuple):
    """Partitions of this group's mailbox may have been assigned, acknowledged or released."""

    mailbox: str
