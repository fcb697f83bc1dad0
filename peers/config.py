"""What is set for one peer when it starts. What holds for the whole cloud is in `Settings`."""

from dataclasses import dataclass, field

from eventcloud.limits import MIB
from eventcloud.peers.control.elasticity.provisioner import Fleet
from eventcloud.wire.messages.cloud import Settings


@dataclass(frozen=True)
class PeerConfig:
    """The options of one peer, most of which `eventcloud peer` takes."""

    listen: str = "127.0.0.1:0"
    advertise: str | None = None
    """Where others reach this peer, if that is not where it listens."""
    trackers: list[str] = field(default_factory=list)
    create: bool = False
    """Whether to found a cloud, if the peer is in none and its trackers know of none."""
    settings: Settings = field(default_factory=Settings)
    """Used only to found a cloud."""
    allowed_hosts: tuple[str, ...] = ()
    """The hosts that LOAD and SERVICE may call."""
    max_shortcuts: int = 4096
    """How many zones to remember, beyond the neighbours of its own."""
    log_tail_bytes: int = 4 * MIB
    """How much of each applied log to keep, so that a lagging replica needs no snapshot."""
    fleet: Fleet | None = None
    """With one, this peer helps to size the cloud by its load."""
    capacity: float | None = None
    """Relative to an ordinary peer's, which is 1. Measured, if not given."""
