"""The commands that make a cloud's certificates and tokens. Only `revoke` needs the cloud."""

import os
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import trio
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from eventcloud.cli.options import FOLDER, TEXT, Parsed, json_option
from eventcloud.cli.output import counted, say, write, write_json
from eventcloud.cli.running import Client, client_command
from eventcloud.cli.tables import write_table
from eventcloud.durations import parse_duration
from eventcloud.errors import InputError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.locating import find_keys
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.signing.keys import write_pair
from eventcloud.wire.security.authority import (
    Authority,
    IssuedCertificate,
    IssuedToken,
    issued_certificates,
    issued_tokens,
    record_revoked,
    record_token,
    write_secret,
)
from eventcloud.wire.security.revocations import CERTIFICATE_ID
from eventcloud.wire.security.tls import PEER_CERTIFICATE, Keys, certificate_of, id_of_certificate
from eventcloud.wire.security.tokens import RIGHTS, Right

_TOKEN_ID = re.compile(r"[0-9a-f]{16}")
_HOLDER = re.compile(r"\w[\w.@+-]{0,63}")
_IRI_START = re.compile(r'[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20<>"{}|^`\\]*')
_SIGNING_USES = "publish --sign", "subscribe --trust"
_TIME = "%Y-%m-%dT%H:%M:%SZ"
_LONGEST_LIFE_S = 100 * 365 * 86400


def _holder(text: str) -> str:
    if not _HOLDER.fullmatch(text):
        raise InputError("a name is up to 64 letters, digits and . _ @ + -")
    return text


def _rights(text: str) -> list[Right]:
    words = [word.strip() for word in text.split(",")]
    for word in words:
        if word not in RIGHTS:
            raise InputError(f"{word!r} is not a right; choose among {', '.join(RIGHTS)}")
    return [right for right in RIGHTS if right in words]


def _graph_prefix(text: str) -> str:
    if not _IRI_START.fullmatch(prefix := text.strip("<>")):
        raise InputError(f"{text!r} is not the start of an IRI, such as http://example.org/site/")
    return prefix


def _life_s(text: str) -> float | None:
    if text == "never":
        return None
    if not 0 < (life_s := parse_duration(text)) <= _LONGEST_LIFE_S:
        raise InputError("give a time above 0 and within 100 years, or never")
    return life_s


_folder_option = click.option(
    "--keys",
    "folder",
    type=FOLDER,
    metavar="DIR",
    envvar="EVENTCLOUD_KEYS",
    required=True,
    help="The folder that `keys init` made.  [default: $EVENTCLOUD_KEYS]",
)
_host_option = click.option(
    "--host",
    "hosts",
    type=Parsed("host"),
    multiple=True,
    help="A name or address at which HTTPS clients reach a gateway, besides loopback. Repeatable.",
)


@click.group()
def keys() -> None:
    """Make a cloud's certificates and tokens, or a key pair; revoke them.

    \b
    Example:
      eventcloud keys init keys
      eventcloud keys token station-7 --keys keys --rights write --out station.token
      eventcloud up --keys keys &
      eventcloud publish readings.trig --keys keys/ca.pem --token-file station.token
    """


@keys.command()
@click.argument("folder", type=FOLDER, metavar="DIR")
@_host_option
def init(folder: Path, hosts: tuple[str, ...]) -> None:
    """Make a new cloud's CA, and a peer certificate, in DIR.

    Whoever can read its .key files can do anything to the cloud. Clients need only ca.pem.
    """
    Authority.create(folder, hosts)
    say(f"Made a CA and a peer certificate in {folder}. Clients need ca.pem and a token.")


@keys.command()
@click.argument("target", type=FOLDER, metavar="DIR")
@_folder_option
@_host_option
@click.option("--replace", is_flag=True, help="Replace the peer certificate that DIR has.")
def peer(target: Path, folder: Path, hosts: tuple[str, ...], replace: bool) -> None:
    """Make a folder of keys for a peer, a tracker or a gateway.

    It gets a new peer certificate and the CA's certificate, but not the CA's key. Give each server
    a folder of its own, so that one can be revoked without the others.
    """
    old = ""
    with suppress(InputError):  # there may be none, or a damaged one
        old = id_of_certificate(target / PEER_CERTIFICATE)
    made = Authority(folder).certify_peer(target, hosts, replace)
    say(f"Made peer certificate {made} in {target}. Give a server that folder as --keys.")
    if old:
        say(f"The old one is good until `eventcloud keys revoke {old}`.")


@keys.command()
@click.argument("name", type=Parsed("name", _holder))
@_folder_option
@click.option(
    "--rights",
    type=Parsed("list", _rights),
    default="read",
    help=f"Any of {', '.join(RIGHTS)}, joined by commas.",
)
@click.option(
    "--graph-prefix",
    "prefixes",
    type=Parsed("iri", _graph_prefix),
    multiple=True,
    help="Only graphs whose IRI starts with this. Repeatable.  [default: all graphs]",
)
@click.option(
    "--expires", "life_s", type=Parsed("age", _life_s), default="never", help="Such as 12h or 30d."
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new file, for its owner's eyes only.  [default: stdout]",
)
def token(
    name: str,
    folder: Path,
    rights: list[Right],
    prefixes: tuple[str, ...],
    life_s: float | None,
    out: Path | None,
) -> None:
    """Make a token. Tokens of one NAME share their sources and subscriptions.

    The token is kept nowhere else, and works at once, without a restart.
    """
    if out and (out.exists() or not out.parent.is_dir()):
        raise InputError(f"--out needs a new file in a folder that exists, which {out} is not")
    expires_ms = None if life_s is None else int((time.time() + life_s) * 1000)
    grant, text = Authority(folder).issue(name, rights, prefixes, expires_ms)
    if out:
        write_secret(out, f"{text}\n".encode())
    else:
        write(f"{text}\n")
    say(f"Made token {grant.id} for {name}: {', '.join(rights)}.")


@keys.command()
@click.argument("stem", type=click.Path(path_type=Path), metavar="NAME")
@click.option("--reader", is_flag=True, help="For decrypting literals, rather than for signing.")
def pair(stem: Path, reader: bool) -> None:
    """Make a key pair for a source to sign with: NAME.key is secret, and NAME.pub is to hand out.

    It has nothing to do with the cloud's own keys, and no peer needs either half.
    """
    private, public = write_pair(
        stem, (X25519PrivateKey if reader else Ed25519PrivateKey).generate()
    )
    secret, shared = ("subscribe --decrypt", "publish --reader") if reader else _SIGNING_USES
    say(f"Made {private}, for `{secret}`, and {public}, for `{shared}`.")


@keys.command("list")
@_folder_option
@click.option("--certificates", is_flag=True, help="List the peer certificates instead.")
@json_option
def list_tokens(folder: Path, certificates: bool, as_json: bool) -> None:
    """List the tokens that were made, and revoked, with this folder."""
    Keys.load(folder).client_context()  # a mistyped folder must not pass for one without tokens
    found: list[dict[str, Any]]
    if certificates:
        revoked = Keys.load(folder).revoked()
        found = [_certificate_row(each, revoked) for each in issued_certificates(folder)]
    else:
        found = [_described(entry) for entry in issued_tokens(folder)]
    if as_json:
        write_json(found, indent=2)
    elif certificates:
        write_table(["id", "folder", "expires", "state"], (list(each.values()) for each in found))
    else:
        write_table(["id", "name", "rights", "graphs", "expires", "state"], map(_row, found))


@keys.command()
@click.argument("which", type=TEXT)
@click.option("--force", is_flag=True, help="Even if a zone then has no majority.")
@client_command
async def revoke(client: Client, which: str, force: bool) -> None:
    """Have the running cloud refuse a token or a peer certificate, for good.

    WHICH is a token's id, or a name, for all the tokens made for it so far. Or it is a
    certificate: its id, its file or folder, or the id or address of a peer that uses it.

    \b
    Examples:
      eventcloud keys revoke station-7 --keys keys
      eventcloud keys revoke east/peer.pem --keys keys
      eventcloud keys revoke 10.0.0.7:7601 --keys keys
    """
    if not (keys := find_keys(client.keys, client.address)):
        raise InputError("give the cloud's keys with --keys or $EVENTCLOUD_KEYS")
    folder = Path(keys)
    is_folder = await trio.Path(folder).is_dir()
    entries = issued_tokens(folder) if is_folder else []
    grants = [each.grant for each in entries if which in (each.grant.id, each.grant.holder)]
    certificate = _certificate_named(which, Keys.load(folder))
    if grants and certificate:
        raise InputError(f"{which} is both a token's name and a certificate; give an id instead")
    async with client.session() as session:
        if grants or _TOKEN_ID.fullmatch(which):
            await operations.revoke(session, *([grant.id for grant in grants] or [which]))
            for grant in grants:
                record_token(folder, IssuedToken(grant, revoked=True))
            count = counted(len(grants), "token")
            say(f"Revoked {count}." if grants else f"Revoked {which}, unlisted here.")
            return
        certificate = certificate or await _certificate_of_peer(session, which, folder)
        if certificate == certificate_of(session.environment.network):
            raise InputError(
                f"this command itself connects with certificate {certificate}\n"
                "Run it with an admin token, or with another folder of keys."
            )
        await operations.revoke(session, certificate, force=force)
    say(f"Revoked certificate {certificate}.")
    if is_folder and os.access(folder, os.W_OK):
        record_revoked(folder, [certificate])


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


def _certificate_row(certificate: IssuedCertificate, revoked: list[str]) -> dict[str, str]:
    state = "expired" if certificate.expires < datetime.now(UTC) else "valid"
    return {
        "id": certificate.id,
        "folder": certificate.folder,
        "expires": f"{certificate.expires:{_TIME}}",
        "state": "revoked" if certificate.id in revoked else state,
    }


def _described(entry: IssuedToken) -> dict[str, Any]:
    grant, expires = entry.grant, None
    if grant.expires_ms is not None:
        expires = f"{datetime.fromtimestamp(grant.expires_ms // 1000, UTC):{_TIME}}"
    state = "expired" if grant.has_expired(int(time.time() * 1000)) else "valid"
    return {
        "id": grant.id,
        "name": grant.holder,
        "rights": grant.rights,
        "graph_prefixes": grant.graph_prefixes,
        "expires": expires,
        "state": "revoked" if entry.revoked else state,
    }


def _row(token: dict[str, Any]) -> list[str]:
    rights, graphs = ",".join(token["rights"]), " ".join(token["graph_prefixes"]) or "all"
    return [token["id"], token["name"], rights, graphs, token["expires"] or "never", token["state"]]
