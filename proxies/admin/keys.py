"""Managing a cloud's keys: making certificates and tokens, listing them, and revoking them.

A cloud with keys has a certificate authority (CA), which is a folder. Servers prove themselves with
certificates from it, and clients with tokens that it has signed. Only revoking needs the cloud.
"""

import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

import trio

from eventcloud.durations import Duration, seconds_in
from eventcloud.errors import InputError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.locating import KeysPath
from eventcloud.proxies.connection.session import Session
from eventcloud.times import time_at
from eventcloud.wire.security.authority import (
    Authority,
    IssuedToken,
    issued_certificates,
    issued_tokens,
    record_revoked,
    record_token,
)
from eventcloud.wire.security.faults import Faults, cheats_tolerated, checked_zones
from eventcloud.wire.security.keys import (
    PEER_CERTIFICATE,
    Keys,
    hosts_of_certificate,
    id_of_certificate,
)
from eventcloud.wire.security.revocations import CERTIFICATE_ID
from eventcloud.wire.security.tls import certificate_of
from eventcloud.wire.security.tokens import RIGHTS

_TOKEN_ID = re.compile(r"[0-9a-f]{16}")
_HOLDER = re.compile(r"\w[\w.@+-]{0,63}")
_IRI_START = re.compile(r'[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20<>"{}|^`\\]*')
_TIME = "%Y-%m-%dT%H:%M:%SZ"
_LONGEST_LIFE_S = 100 * 365 * 86400


class NewToken(NamedTuple):
    """A token that has just been made. Its `text` is the secret, and is kept nowhere else."""

    id: str
    rights: tuple[str, ...]
    text: str


class KeyFolder:
    """The folder that holds a cloud's CA, and its lists of what it has issued."""

    def __init__(self, path: KeysPath) -> None:
        self.path = Path(path)

    @classmethod
    def create(
        cls,
        path: KeysPath,
        hosts: Sequence[str] = (),
        *,
        faults: Faults = "crash",
        replicas: int | None = None,
        zones: int | None = None,
    ) -> Self:
        """Makes a new cloud's CA, and a peer certificate that is also good for HTTPS at `hosts`.

        With `faults="byzantine"`, it has `zones` of `replicas` each, and each of those peers gets a
        folder `peer-N` in it.
        """
        if replicas and faults != "byzantine":
            raise InputError("only the keys of a Byzantine cloud fix its replicas")
        shape = cheats_tolerated(faults, replicas), checked_zones(faults, zones)
        return cls(Authority.create(Path(path), hosts, *shape).folder)

    def certify_peer(
        self,
        folder: KeysPath,
        hosts: Sequence[str] = (),
        *,
        replace: bool = False,
        zone: int | None = None,
    ) -> tuple[str, str | None]:
        """Makes a folder of keys for a peer, a tracker or a gateway, without the CA's key.

        Returns the id of the new certificate, and that of the one it replaced, which stays good
        until it is revoked. Without `hosts`, the new one has those of the old. A Byzantine peer
        is for one `zone`, from 1: by default that of the old, or else each in turn.
        """
        replaced = None
        with suppress(InputError):  # there may be none, or a damaged one
            replaced = id_of_certificate(file := Path(folder, PEER_CERTIFICATE))
            hosts = hosts or hosts_of_certificate(file)
        return Authority(self.path).certify_peer(Path(folder), hosts, replace, zone), replaced

    def token(
        self,
        name: str,
        rights: Collection[str] = ("read",),
        *,
        graph_prefixes: Collection[str] = (),
        expires: Duration | None = None,
    ) -> NewToken:
        """Makes a token. Tokens of one `name` share their sources and subscriptions.

        The rights are among read, write, subscribe and admin. With `graph_prefixes`, it reaches
        only the graphs whose IRIs start with one of them. `expires` is its lifetime, as in "30d".
        """
        if not _HOLDER.fullmatch(name):
            raise InputError("a token's name is up to 64 letters, digits and . _ @ + -")
        if isinstance(rights, str) or isinstance(graph_prefixes, str):
            raise InputError("`rights` and `graph_prefixes` are lists, not strings")
        if not rights:
            raise InputError("a token needs at least one right")
        if unknown := [word for word in rights if word not in RIGHTS]:
            raise InputError(f"{unknown[0]!r} is not a right; choose among {', '.join(RIGHTS)}")
        prefixes = [prefix.strip("<>") for prefix in graph_prefixes]
        if bad := [prefix for prefix in prefixes if not _IRI_START.fullmatch(prefix)]:
            raise InputError(
                f"{bad[0]!r} is not the start of an IRI, such as http://example.org/a/"
            )
        if (life_s := seconds_in(expires)) is not None and not 0 < life_s <= _LONGEST_LIFE_S:
            raise InputError("a token expires after a time above 0 and within 100 years, or never")
        expires_ms = None if life_s is None else int((time.time() + life_s) * 1000)
        granted = [right for right in RIGHTS if right in rights]
        grant, text = Authority(self.path).issue(name, granted, prefixes, expires_ms)
        return NewToken(grant.id, grant.rights, text)

    def tokens(self) -> list[dict[str, Any]]:
        """The tokens that were made with this folder, as `eventcloud keys list --json` has them."""
        self._checked_keys()
        return list(map(_token_json, issued_tokens(self.path)))

    def certificates(self) -> list[dict[str, Any]]:
        """The peer certificates that were made with this folder."""
        revoked = self._checked_keys().revoked()
        return [
            {"id": each.id, "folder": each.folder} | _validity(each.expires, each.id in revoked)
            for each in issued_certificates(self.path)
        ]

    def _checked_keys(self) -> Keys:
        """A mistyped folder must not pass for one that has issued nothing."""
        keys = Keys.load(self.path)
        keys.client_context()
        return keys


def _token_json(entry: IssuedToken) -> dict[str, Any]:
    grant = entry.grant
    return {
        "id": grant.id,
        "name": grant.holder,
        "rights": list(grant.rights),
        "graph_prefixes": list(grant.graph_prefixes),
    } | _validity(None if grant.expires_ms is None else time_at(grant.expires_ms), entry.revoked)


def _validity(expires: datetime | None, is_revoked: bool) -> dict[str, Any]:
    state = "expired" if expires and expires <= datetime.now(UTC) else "valid"
    return {
        "expires": expires and f"{expires:{_TIME}}",
        "state": "revoked" if is_revoked else state,
    }


class Revoked(NamedTuple):
    """The ids of what was revoked: some tokens, or one certificate."""

    tokens: list[str]
    certificate: str | None = None
    is_listed: bool = True
    """False for a token's id that the folder of keys does not know, and so may be mistyped."""


async def revoke_named(session: Session, which: str, keys: KeysPath | None, force: bool) -> Revoked:
    """Has the cloud refuse the tokens or the certificate that `which` stands for, for good.

    Names are looked up in the folder `keys`, where the revocation is then recorded too.
    """
    if not keys:
        raise InputError(
            "only a cloud with keys has tokens and certificates; connect with its keys"
        )
    folder, is_folder = Path(keys), await trio.Path(keys).is_dir()
    entries = issued_tokens(folder) if is_folder else []
    grants = [each.grant for each in entries if which in (each.grant.id, each.grant.holder)]
    certificate = _certificate_named(which, Keys.load(folder))
    if grants and certificate:
        raise InputError(f"{which} is both a token's name and a certificate; give an id instead")
    if grants or _TOKEN_ID.fullmatch(which):
        ids = [grant.id for grant in grants] or [which]
        await operations.revoke(session, *ids)
        for grant in grants:
            record_token(folder, IssuedToken(grant, revoked=True))
        return Revoked(ids, is_listed=bool(grants))
    certificate = certificate or await _certificate_of_peer(session, which, folder)
    if certificate == certificate_of(session.environment.network):
        raise InputError(
            f"this client itself connects with certificate {certificate}\n"
            "Run it with an admin token, or with another folder of keys."
        )
    await operations.revoke(session, certificate, force=force)
    if is_folder and os.access(folder, os.W_OK):
        record_revoked(folder, [certificate])
    return Revoked([], certificate)


def _certificate_named(which: str, keys: Keys) -> str:
    """The id of the certificate, if `which` is one's id, file or folder."""
    if CERTIFICATE_ID.fullmatch(which.lower()):
        return which.lower()
    file = os.path.join(which, PEER_CERTIFICATE) if os.path.isdir(which) else which
    if file.endswith(".pem") and os.path.isfile(file):
        return keys.id_of_peer_certificate(Path(file))
    return ""


async def _certificate_of_peer(session: Session, which: str, folder: Path) -> str:
    for each in (await operations.status(session))["peers"]:
        if which in (each["id"], each["address"]) and each["certificate"]:
            return str(each["certificate"])
    raise InputError(
        f"that is no token's id, no name listed in {folder}, and no certificate or peer\n"
        "The CA's folder has the lists; see `eventcloud keys list [--certificates]`."
    )
