"""Stores and drops a zone's shared fragments, without counting who uses them.

A count would grow with the subscriptions. So a row names only the subscription that installed it
last. Whoever removes a subscription reads those names, asks the anchors' zones whether any user is
left, and then drops the row only if its name is unchanged. A newcomer installs its anchors first,
so it is either seen there, or changes the name.
"""

from collections.abc import Iterable

from eventcloud.peers.matching.commands import (
    DropShared,
    FindUsed,
    Fragments,
    InstallShared,
    SharedFragment,
)
from eventcloud.peers.matching.sharing import shared_fragments
from eventcloud.peers.matching.tables.index import FragmentIndex
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.sql import dump, load
from eventcloud.peers.storage.tables import Tables


def installed(tables: Tables) -> dict[SharedFragment, str]:
    rows = tables.db.execute("SELECT record, installer FROM shared_fragments ORDER BY record")
    return {load(record, SharedFragment): installer for record, installer in rows}


def installers(
    tables: Tables, shared: Iterable[SharedFragment]
) -> list[tuple[SharedFragment, str]]:
    """Those of them that the zone holds, each with who installed it last."""
    sql = "SELECT record, installer FROM shared_fragments WHERE record IN ({values})"
    rows = tables.db.select_many(sql, 1, list(map(dump, shared)))
    return [(load(record, SharedFragment), installer) for record, installer in sorted(rows)]


@command(InstallShared, inline=True)
def install(tables: Tables, command: InstallShared) -> None:
    rows = [x for shared, installer in command.shared for x in (dump(shared), installer)]
    tables.db.change_many("REPLACE INTO shared_fragments {values}", 2, rows)
    if index := tables.caches.get(FragmentIndex):
        for shared, _ in command.shared:
            index.add_shared(shared)


def merge(tables: Tables, shared: list[tuple[SharedFragment, str]]) -> None:
    """Takes in another's rows. Either of two names may be the newer, so the row gets both."""
    own = dict(installers(tables, (each for each, _ in shared)))
    for each, name in shared:
        own[each] = "\n".join(dict.fromkeys(f"{own.get(each, name)}\n{name}".split("\n")))
    install(tables, InstallShared(list(own.items())))


@read(FindUsed)
def find_used(tables: Tables, request: FindUsed) -> list[SharedFragment]:
    unused = dict.fromkeys(request.shared)
    for record in tables.db.column("SELECT record FROM fragments"):
        for each in shared_fragments(load(record, Fragments)):
            unused.pop(each, None)
        if not unused:
            break
    return [each for each in request.shared if each not in unused]


@command(DropShared)
def drop(tables: Tables, command: DropShared) -> None:
    sql = "DELETE FROM shared_fragments WHERE record = ? AND installer = ?"
    for shared, installer in command.shared:
        is_dropped = tables.db.execute(sql, (dump(shared), installer)).rowcount
        if is_dropped and (index := tables.caches.get(FragmentIndex)):
            index.remove_shared(shared)
