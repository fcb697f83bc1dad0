"""The machinery of the Subscribe proxy: opening subscriptions and receiving notifications.

A notification's path on this side:

    opener.py         sends `Subscribe`, and makes an `Inbox` for the mailbox that comes back
    flow_control.py   sends the mailbox a `Credit`, which allows its leader one push
    listener.py       receives that `PushNotifications`, and hands each batch to its inbox
    inbox.py          queues the notifications until the program takes them
    notification.py   what the program is given
    flow_control.py   logs the program's acknowledgements, which let the mailbox delete

The rest serve single features: worker.py (consumer groups); live.py, live_runner.py and
difference.py (live queries); throttle.py, decryption.py and idleness.py (a reader's options); and
dry_run.py (a subscription tried with no cloud).
"""
