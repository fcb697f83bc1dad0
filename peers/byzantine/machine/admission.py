"""Refuses a write that f+1 members have reported no room for, before it changes anything.

With fewer, the rest are still a quorum. So a cheat alone cannot have a write refused.
"""

from eventcloud.peers.byzantine.machine.operating import shown_id
from eventcloud.peers.byzantine.machine.step import Step
from eventcloud.peers.storage.disk_space import GROWTH, NoRoomError, Purpose
from eventcloud.rdf.batch import adds_quads


def admit_batch(step: Step, packed: bytes) -> None:
    if step.roster.tight_disks():
        purpose = Purpose.ADDING if adds_quads(packed) else Purpose.DELETING
        check_room(step, purpose, GROWTH[purpose] * len(packed))


def check_room(step: Step, purpose: Purpose, size_bytes: int) -> None:
    disks = step.roster.tight_disks()
    short = [peer for peer, space in disks.items() if space.room_for(purpose) <= size_bytes]
    if len(short) > step.roster.faults:
        peer = min(short)
        raise NoRoomError.of(
            purpose, f"the disk of peer {shown_id(peer)} {disks[peer].description}"
        )
