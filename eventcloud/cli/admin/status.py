"""The commands that look at a cloud: status and sources."""

from math import prod
from typing import Any

import click

from eventcloud.cli.options import TEXT, Parsed, json_option
from eventcloud.cli.output import counted, printable, write, write_json
from eventcloud.cli.running import session_command
from eventcloud.cli.tables import write_listing, write_table
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session

_HEALTH = {
    "healthy": "healthy",
    "settling": "not healthy yet",
    "degraded": "degraded",
    "unavailable": "not healthy",
}


@click.command()
@json_option
@session_command
async def status(session: Session, as_json: bool) -> None:
    """Show the peers, the zones, their health, the bridges, and whatever is failing.

    A cloud is healthy when every zone has a leader and all its replicas, and nothing is moving.
    It is degraded while it serves in spite of a problem: too few copies, a broken link between two
    peers, a clock that is far off, a disk that is nearly full, or a task that keeps failing.
    Replicas in brackets are resting: they have no vote for now, and may be away.
    The exit status is 0 whenever the cloud answers, healthy or not.

    \b
    Examples:
      eventcloud status
      eventcloud status --json | jq .healthy
    """
    found = await operations.status(session)
    if as_json:
        write_json(found, indent=2)
    else:
        _write_report(found)


@click.command()
@click.argument("pattern", required=False, type=TEXT)
@click.option("--after", type=Parsed("name"), help="Start after this name.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="List at most so many.")
@json_option
@session_command
async def sources(
    session: Session, pattern: str | None, after: str | None, limit: int | None, as_json: bool
) -> None:
    """List the named sources, with their last publication, their rate and what was rejected.

    The rate is publications a second, over the last minute. In a PATTERN, * stands for
    any text.

    \b
    Examples:
      eventcloud sources 'parking/*' --limit 100
      eventcloud sources --json | jq '.[].name'
    """
    found = await operations.sources(session, pattern, after, limit)
    rows = (list(each.values()) for each in found)
    write_listing(found, as_json, ["name", "sequence", "last time", "rate", "rejected"], rows)


def _write_report(found: dict[str, Any]) -> None:
    peers, zones = found["peers"], found["zones"]
    health = _HEALTH[found["state"]]
    quads = "some quads out of reach" if found["quads"] is None else counted(found["quads"], "quad")
    sizes = f"{counted(len(peers), 'peer')}, {counted(len(zones), 'zone')}, {quads}"
    write(f"cloud {found['cloud']} is {health}: {sizes}\n")
    write("".join(f"  {printable(problem['message'])}\n" for problem in found["problems"]) + "\n")
    barred = {each["id"] for each in found["barred"]}
    write_table(["peer", "address", "state"], (_peer_row(peer, barred) for peer in peers))
    write("\n")
    volume = sum(map(_volume, zones))
    rows = (_zone_row(zone, _volume(zone) / volume) for zone in zones)
    write_table(["zone", "share", "quads", "state", "leader", "replicas"], rows)
    if found["bridges"]:
        write("\n")
        headings = ["bridge", "state", "forwarded", "dead letters", "end", "error"]
        write_table(headings, map(_bridge_row, found["bridges"]))
    if found["failing"]:
        write("\n")
        write_table(
            ["subscription", "state", "error"], (list(e.values()) for e in found["failing"])
        )
    if found["barred"]:
        write("\n")
        write_table(["barred", "address", "accuser", "time", "evidence"], _evidence_rows(found))


def _bridge_row(bridge: dict[str, Any]) -> list[str]:
    end = f"from {bridge['from']}" if bridge["from"] else f"to {bridge['to']}"
    counts = f"{bridge['forwarded']:,}", f"{bridge['dead_letters']:,}"
    return [bridge["name"], bridge["state"], *counts, end, bridge["error"] or ""]


def _evidence_rows(found: dict[str, Any]) -> list[list[str]]:
    return [
        [peer["id"], peer["address"], each["witness"], each["time"], each["detail"]]
        for peer in found["barred"]
        for each in peer["evidence"]
    ]


def _peer_row(peer: dict[str, Any], barred: set[str]) -> list[str]:
    state = ("up" if peer["up"] else "down") + (", leaving" if peer["leaving"] else "")
    return [peer["id"], peer["address"], "barred" if peer["id"] in barred else state]


def _zone_row(zone: dict[str, Any], share: float) -> list[str]:
    if zone["quads"] is None:
        served = ["?", "no majority", "none"]
    else:
        served = [
            f"{zone['quads']:,}",
            "settled" if zone["settled"] else "unsettled",
            zone["owner"],
        ]
    members = [*zone["replicas"], *(f"({peer})" for peer in zone["resting"])]
    return [zone["id"], f"{share:.1%}", *served, " ".join(members)]


def _volume(zone: dict[str, Any]) -> int:
    return prod(int(high - low) for low, high in zone["box"].values())
