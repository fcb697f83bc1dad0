"""Who a peer is and which cloud it belongs to: read from disk, or settled at its first start."""

import logging

import trio
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from eventcloud.errors import DamageError, InputError
from eventcloud.peers.access.certificates import check_admitted
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.storage.disk import Disk
from eventcloud.peers.storage.sql import storage_errors
from eventcloud.peers.storage.wal import WAL_FILE, Identity, WriteAheadLog
from eventcloud.peers.tracker import ask_trackers
from eventcloud.peers.zones.replicas import DAMAGED_FILE, ZONE_FILE
from eventcloud.wire.messages.cloud import Introduction, News, PeerInfo
from eventcloud.wire.security.revocations import RevokedCertificates
from eventcloud.wire.security.tls import certificate_of
from eventcloud.wire.transport.handshake import ConnectionLostError, MismatchError
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_ASK_EVERY_S = 0.1
_FOUNDER_WAITS_S = 2.0
_COMPLAIN_AFTER_S = 3.0


async def open_wal(disk: Disk) -> tuple[WriteAheadLog, bool]:
    """Opens the write-ahead log, and says whether the peer had to be reset.

    If the log is damaged or missing, the old files are set aside and the peer starts as a new one.
    """
    try:
        wal = await WriteAheadLog.open(disk)
        names = await disk.run(disk.names)
        if wal.identity or not any(name.startswith(ZONE_FILE) for name in names):
            return wal, False
        wal.close()
        raise DamageError(f"{WAL_FILE}.sqlite is missing or empty")
    except DamageError as error:
        # It held this peer's Raft votes and entries. Without them, it must be a new peer.
        log.error("%s. Its files are kept as %s*; it joins as a new peer", error, DAMAGED_FILE)

    def set_aside() -> None:
        with storage_errors(WAL_FILE):
            for name in sorted(disk.names(), reverse=True):
                if name == WAL_FILE or name.startswith(ZONE_FILE):
                    disk.rename(name, DAMAGED_FILE + name.removeprefix(ZONE_FILE))
                    disk.remove(name)

    await disk.run(set_aside)
    return await WriteAheadLog.open(disk), True


async def establish_identity(
    wal: WriteAheadLog, address: str, config: PeerConfig, environment: Environment, may_found: bool
) -> Identity:
    """Takes the identity from the log, or else joins or founds a cloud. Saves it either way."""
    certificate = certificate_of(environment.network)
    if known := wal.identity:
        revision = known.me.revision + 1
        me = replace(known.me, address=address, revision=revision, certificate=certificate)
        identity = replace(known, me=me)
    else:
        me = PeerInfo(environment.new_id(), address, revision=1, certificate=certificate)
        if found := await _find_cloud(config, environment, may_found):
            check_admitted(me, RevokedCertificates(found.revoked))
            identity = Identity(found.cloud, me, News([], found.peers))
        else:
            identity = Identity(environment.new_id(), me, News([], []), founding=True)
    if not identity.secret:
        secret = environment.random.randbytes(32)
        key = Ed25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()
        identity = replace(identity, me=replace(identity.me, key=key), secret=secret)
    await wal.save_identity(identity)
    return identity


async def _find_cloud(
    config: PeerConfig, environment: Environment, may_found: bool
) -> Introduction | None:
    """Waits for a tracker to name a cloud. Returns None if this peer is to found one.

    Even a peer that may found a cloud joins the one that its trackers know, if there is one.
    """
    trackers, fleet = config.trackers, config.fleet
    if not trackers and not may_found:
        raise InputError("this peer is in no cloud yet: give --tracker to join one, or --create")
    started, complained = trio.current_time(), False
    while trackers:
        waited_s = trio.current_time() - started
        try:
            introduction = await ask_trackers(trackers, environment)
        except MismatchError:
            raise
        except ConnectionLostError as error:
            cause, give_up = str(error), waited_s > _FOUNDER_WAITS_S
        else:
            if introduction.peers:
                return introduction
            cause, give_up = "the tracker knows no peer; --create founds a cloud", True
        if may_found and give_up:
            if not fleet or await fleet.provisioner.may_found():
                break
            cause = "its provisioner runs other peers, so there is a cloud already"
        if waited_s > _COMPLAIN_AFTER_S and not complained:
            log.warning("waiting for a cloud to join: %s", cause)
            complained = True
        await trio.sleep(_ASK_EVERY_S * (10 if complained else 1))
    return None
