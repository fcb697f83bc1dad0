"""The subscription fragments that cross a zone, and which of them a batch of changes hits."""

from typing import cast

from eventcloud.peers.matching.commands import (
    FindHits,
    Fragments,
    Hit,
    Install,
    Installed,
    Uninstall,
)
from eventcloud.peers.matching.tables import shared
from eventcloud.peers.matching.tables.index import FragmentIndex
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.sql import dump, load
from eventcloud.peers.storage.tables import Tables

_INLINE_BYTES = 16 * 1024


def index_of(tables: Tables) -> FragmentIndex:
    """The zone's index. It is built on first use, so only a leader ever pays for it."""
    if FragmentIndex not in tables.caches:
        tables.caches[FragmentIndex] = FragmentIndex(installed(tables), shared.installed(tables))
    return cast(FragmentIndex, tables.caches[FragmentIndex])


@read(FindHits, inline=lambda request: len(request.batch) < _INLINE_BYTES)
def find_hits(tables: Tables, request: FindHits) -> list[Hit]:
    return index_of(tables).hits(request.batch, replace=request.replace)


def installed(tables: Tables) -> list[Fragments]:
    return tables.db.load_all(Fragments, "SELECT record FROM fragments")


@command(Install, inline=True)
def install(tables: Tables, command: Install) -> None:
    new = {fragments.subscription.id: fragments for fragments in command.fragments}
    present = "SELECT subscription FROM fragments WHERE subscription IN ({values})"
    for (subscription,) in tables.db.select_many(present, 1, list(new)):
        del new[subscription]
    if tables.is_leader or FragmentIndex in tables.caches:
        index = index_of(tables)  # now, rather than keep the next event waiting
        for fragments in new.values():
            index.add(fragments)
    rows = [x for subscription, fragments in new.items() for x in (subscription, dump(fragments))]
    tables.db.change_many("INSERT INTO fragments {values}", 2, rows)


@command(Uninstall)
def uninstall(tables: Tables, command: Uninstall) -> Installed:
    row = "FROM fragments WHERE subscription = ?"
    for subscription in command.subscriptions:
        record = tables.db.scalar(f"SELECT record {row}", subscription)
        tables.db.execute(f"DELETE {row}", [subscription])
        if record and FragmentIndex in tables.caches:
            index_of(tables).remove(load(record, Fragments))
    return shared.installers(tables, command.shared)
