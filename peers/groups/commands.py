"""The requests that peers send to the zone that holds a consumer group's mailbox."""

from eventcloud.wire.codec import Request


class RemoveWorker(Request[None], frozen=True):
    """Frees the partitions of a group's worker that has fallen silent."""

    tag = "Dismiss"
    subscription: str
    worker: str
