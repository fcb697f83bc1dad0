"""What is set for one peer when it starts. What holds for the whole cloud is in `Settings`."""

from dataclasses import dataclass, field

from eventcloud.limits import MIB
from eventcloud.peers.control.elasticity.provisioner import Fleet
from eventcloud.wire.messages.cloud import Settings


@dataclass(frozen=True)
class PeerConfig:
    listen: str = "127.0.0.1:0"
    advertise: str | None = None
    """Where others reach this peer, if that is not where it listens."""
    trackers: list[str] = field(default_factory=list)
    create: bool = False
    settings: Settings = field(default_factory=Settings)
    """Used only to found a cloud."""
    allowed_hosts: tuple[str, ...] = ()
    """Whom LOAD and SERVICE may call."""
    max_shortcuts: int = 4096
    log_tail_bytes: int = 4 * MIB
    fleet: Fleet | None = None
    """With one, this peer helps to size the cloud by its load."""
    capacity: float | None = None
    """Beside an ordinary peer's, which is 1. Measured, if not given."""
