"""Which logged commands can add mail. Every service that waits for mail goes by this."""

from collections.abc import Collection
from typing import Any

from eventcloud.peers.derived.tables.derivations import RecordDerived
from eventcloud.peers.subscriptions.commands import Deliver, DeliverReplayed, GoLive
from eventcloud.peers.windows.commands import EmitWindowResults
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.records import ImportRecords


def mailed_by(command: Request[Any], among: Collection[str]) -> list[str]:
    """Those of the mailboxes that the command may have added to."""
    match command:
        case Deliver():
            return [mailbox for mailbox in command.letters if mailbox in among]
        case DeliverReplayed(id_) | GoLive(id_) | EmitWindowResults(id_) | RecordDerived(id_):
            return [id_] if id_ in among else []
        case ImportRecords("mail"):
            return list(among)
    return []
