"""Applying log entries to a replica's file: what commands report, and what they may not do."""

import pytest

from eventcloud.errors import InputError
from eventcloud.peers.raft.log import LogEntry, Membership
from eventcloud.peers.storage import migration, opening
from eventcloud.peers.storage.disk import FORMAT_VERSION, DataFolder
from eventcloud.peers.storage.state_machine import COMMANDS
from eventcloud.peers.storage.tables import ZoneState
from eventcloud.peers.storage.zone_file import LoggedCommand, ZoneFile
from eventcloud.peers.subscriptions.effects import Subscribed, Unsubscribed
from eventcloud.peers.zones.commands import Vacate
from eventcloud.wire.messages.cloud import RedirectError, Settings
from eventcloud.wire.messages.records import ImportRecords
from eventcloud.wire.messages.subscribing import Subscribe, Unsubscribe


@pytest.fixture
async def file(tmp_path):
    with DataFolder(tmp_path) as disk:
        state = ZoneState("zone", (), 5, "peer", Settings(), Membership(("peer",)))
        await ZoneFile.create(disk, "zone", state)
        opened = await ZoneFile.open(disk, "zone")
        try:
            yield opened
        finally:
            await opened.close()


async def apply(file, *commands, epoch=5):
    logged = [LoggedCommand(epoch, 0, command) for command in commands]
    return await file.apply([(LogEntry(1, each.encode()), each) for each in logged], is_leader=True)


async def test_each_entry_reports_its_own_effects_and_a_refused_one_none(file):
    subscribed, refused, unsubscribed = await apply(
        file,
        Subscribe("alerts", "ASK {}", "changes"),
        ImportRecords("sources", b"malformed"),
        Unsubscribe("other", "id:other"),
    )
    assert subscribed.effects == [Subscribed(subscribed.result)]
    assert isinstance(refused.result, InputError)
    assert refused.effects == []
    assert [(type(each), *each) for each in unsubscribed.effects] == [(Unsubscribed, ["id:other"])]


async def test_a_command_of_an_earlier_epoch_is_skipped(file):
    [(result, _)] = await apply(file, Vacate("peer"), epoch=4)
    assert isinstance(result, RedirectError)
    assert (file.state.preferred_leader, file.state.applied.index) == ("peer", 2)


def lower_the_epoch(tables, _):
    tables.state.epoch -= 1


def refuse_too_late(tables, _):
    tables.state.quads += 1
    raise InputError("too late")


@pytest.mark.parametrize("broken", [lower_the_epoch, refuse_too_late])
async def test_a_command_that_breaks_an_invariant_is_not_committed(file, monkeypatch, broken):
    monkeypatch.setattr(COMMANDS[Vacate], "run", broken)
    with pytest.raises(AssertionError):
        await apply(file, Vacate("peer"))
    state = await file.read(lambda tables: tables.state)
    assert (state.epoch, state.quads, state.applied.index) == (5, 0, 1)


async def test_a_later_release_runs_only_the_migrations_that_a_file_lacks(file, monkeypatch):
    await file.close()
    ran = []
    for version in FORMAT_VERSION, FORMAT_VERSION + 1:
        monkeypatch.setitem(migration.MIGRATIONS, version, lambda *_, n=version: ran.append(n))
    monkeypatch.setattr(opening, "FORMAT_VERSION", FORMAT_VERSION + 2)
    for _ in range(2):
        await (await ZoneFile.open(file.disk, file.name)).close()
    assert ran == [FORMAT_VERSION, FORMAT_VERSION + 1]
