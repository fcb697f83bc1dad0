"""Refuses a write that f+1 members of a zone have reported no room for.

With fewer, the rest are still a quorum. So a cheat alone cannot have a write refused.
"""

from eventcloud.peers.byzantine.machine.operating import shown_id
from eventcloud.peers.byzantine.machine.step import Step
from eventcloud.peers.storage.disk_space import GROWTH, DiskSpace, NoRoomError, Purpose
from eventcloud.rdf.batch import adds_quads
from eventcloud.wire.messages.cloud import PeerId


def _tight_disks(step: Step) -> list[dict[PeerId, DiskSpace]]:
    return [step.roster.tight_disks(), *(c.news.tight_disks for c in step.state.others.values())]


def is_short_of_room(step: Step) -> bool:
    return any(_tight_disks(step))


def admit_batch(step: Step, packed: bytes) -> None:
    if is_short_of_room(step):
        purpose = Purpose.ADDING if adds_quads(packed) else Purpose.DELETING
        check_room(step, purpose, GROWTH[purpose] * len(packed))


def check_room(step: Step, purpose: Purpose, size_bytes: int) -> None:
    for disks in _tight_disks(step):
        short = [peer for peer, space in disks.items() if space.room_for(purpose) <= size_bytes]
        if len(short) > step.roster.faults:
            peer = min(short)
            cause = f"the disk of peer {shown_id(peer)} {disks[peer].description}"
            raise NoRoomError.of(purpose, cause)
