"""What the tables of `latest` graphs report to the leader's services."""

from typing import NamedTuple


class KeysInDoubt(NamedTuple):
    """In these mailboxes, some key's newest result has been withdrawn."""

    ids: list[str]
