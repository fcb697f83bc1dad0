"""The logged command that stops a mailbox's webhook."""

from msgspec.structs import replace

from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.wire.messages.webhooks import StopWebhook, webhook_of


@command(StopWebhook, rights=["admin"])
def stop(tables: Tables, command: StopWebhook) -> None:
    for state in mailboxes.states_of(tables, [command.id]).values():
        if webhook_of(state) == command.webhook:
            attachment = replace(command.webhook, stopped=True).to_attachment()
            mailboxes.save(tables, replace(state, attachment=attachment))
