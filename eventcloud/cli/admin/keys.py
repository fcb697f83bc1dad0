"""The commands that make a cloud's certificates and tokens. Only `revoke` needs the cloud."""

from pathlib import Path
from typing import Any

import click

from eventcloud.cli.options import FOLDER, TEXT, Parsed, json_option
from eventcloud.cli.output import counted, say, write
from eventcloud.cli.running import Client, client_command
from eventcloud.cli.tables import write_listing
from eventcloud.durations import parse_duration, show_duration
from eventcloud.errors import InputError
from eventcloud.proxies.admin.keys import KeyFolder, revoke_named
from eventcloud.proxies.connection.locating import find_keys
from eventcloud.proxies.signing.keys import make_key_pair
from eventcloud.wire.security.authority import write_secret, zone_of_keys
from eventcloud.wire.security.faults import FAULTS, Faults
from eventcloud.wire.security.keys import Keys
from eventcloud.wire.security.tokens import RIGHTS

_folder_option = click.option(
    "--keys",
    "folder",
    type=FOLDER,
    callback=lambda _, __, path: KeyFolder(path),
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
@click.option(
    "--faults",
    type=click.Choice(FAULTS),
    default="crash",
    help="With byzantine, the cloud stays right while under a third of its replicas cheat.",
)
@click.option("--replicas", type=int, metavar="N", help="With byzantine: 4, 7 or 10.  [default: 4]")
@click.option("--zones", type=int, metavar="N", help="With byzantine: up to 16.  [default: 1]")
def init(
    folder: Path, hosts: tuple[str, ...], faults: Faults, replicas: int | None, zones: int | None
) -> None:
    """Make a new cloud's CA, and a peer certificate, in DIR.

    Whoever can read its .key files can do anything to the cloud. Clients need only ca.pem.
    """
    KeyFolder.create(folder, hosts, faults=faults, replicas=replicas, zones=zones)
    say(f"Made a CA and a peer certificate in {folder}. Clients need ca.pem and a token.")
    if faults == "byzantine":
        say(f"Give each of the first peers one folder {folder / 'peer-N'}, and none the rest.")


@keys.command()
@click.argument("target", type=FOLDER, metavar="DIR")
@_folder_option
@_host_option
@click.option("--replace", is_flag=True, help="Renew DIR's certificate, by default for its hosts.")
@click.option("--zone", type=int, metavar="N", help="Of a Byzantine peer.  [default: each in turn]")
def peer(
    target: Path, folder: KeyFolder, hosts: tuple[str, ...], replace: bool, zone: int | None
) -> None:
    """Make a folder of keys for a peer, a tracker or a gateway.

    It gets a new peer certificate and the CA's certificate, but not the CA's key. Give each server
    a folder of its own, so that one can be revoked without the others.
    """
    made, old = folder.certify_peer(target, hosts, replace=replace, zone=zone)
    say(f"Made peer certificate {made} in {target}. Give a server that folder as --keys.")
    if Keys.load(target).byzantine_zones > 1:
        say(f"As a peer, it is for zone {zone_of_keys(target)}.")
    if old:
        say(f"The old one is good until `eventcloud keys revoke {old}`.")


@keys.command()
@click.argument("name", type=Parsed("name"))
@_folder_option
@click.option(
    "--rights",
    type=Parsed("list", lambda text: [word.strip() for word in text.split(",")]),
    default="read",
    help=f"Any of {', '.join(RIGHTS)}, joined by commas.",
)
@click.option(
    "--graph-prefix",
    "prefixes",
    type=Parsed("iri"),
    multiple=True,
    help="Only graphs whose IRI starts with this. Repeatable.  [default: all graphs]",
)
@click.option("--expires", type=Parsed("age"), default="never", help="Such as 12h or 30d.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new file, which only you can read.  [default: stdout]",
)
def token(
    name: str,
    folder: KeyFolder,
    rights: list[str],
    prefixes: tuple[str, ...],
    expires: str,
    out: Path | None,
) -> None:
    """Make a token. Tokens of one NAME share their sources and subscriptions.

    The token is kept nowhere else, and works at once, without a restart.
    """
    if out and (out.exists() or not out.parent.is_dir()):
        raise InputError(f"--out needs a new file in a folder that exists, which {out} is not")
    life = None if expires == "never" else expires
    made = folder.token(name, rights, graph_prefixes=prefixes, expires=life)
    if out:
        write_secret(out, f"{made.text}\n".encode())
    else:
        write(f"{made.text}\n")
    lasting = f" It expires in {show_duration(parse_duration(life))}." if life else ""
    say(f"Made token {made.id} for {name}: {', '.join(made.rights)}.{lasting}")


@keys.command()
@click.argument("stem", type=click.Path(path_type=Path), metavar="NAME")
@click.option("--reader", is_flag=True, help="For decrypting literals, rather than for signing.")
def pair(stem: Path, reader: bool) -> None:
    """Make a key pair for a source to sign with: NAME.key is secret, and NAME.pub is to hand out.

    It has nothing to do with the cloud's own keys, and no peer needs either half.
    """
    private, public = make_key_pair(stem, reader=reader)
    secret = "subscribe --decrypt" if reader else "publish --sign"
    shared = "publish --reader" if reader else "subscribe --trust"
    say(f"Made {private}, for `{secret}`, and {public}, for `{shared}`.")


@keys.command("list")
@_folder_option
@click.option("--certificates", is_flag=True, help="List the peer certificates instead.")
@json_option
def list_tokens(folder: KeyFolder, certificates: bool, as_json: bool) -> None:
    """List the tokens that were made, and revoked, with this folder."""
    if certificates:
        found, headings = folder.certificates(), ["id", "folder", "expires", "state"]
        write_listing(found, as_json, headings, (list(each.values()) for each in found))
    else:
        found, headings = folder.tokens(), ["id", "name", "rights", "graphs", "expires", "state"]
        write_listing(found, as_json, headings, map(_row, found))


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
    async with client.session() as session:
        tokens, certificate, is_listed = await revoke_named(session, which, keys, force)
    if certificate:
        say(f"Revoked certificate {certificate}.")
    elif is_listed:
        say(f"Revoked {counted(len(tokens), 'token')}.")
    else:
        say(f"Revoked {which}, unlisted here.")


def _row(token: dict[str, Any]) -> list[str]:
    rights, graphs = ",".join(token["rights"]), " ".join(token["graph_prefixes"]) or "all"
    return [token["id"], token["name"], rights, graphs, token["expires"] or "never", token["state"]]
