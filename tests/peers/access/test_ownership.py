"""Ownership and revocation on the simulator: through faults, and request by request."""

from contextlib import asynccontextmanager

import pytest
import trio
from msgspec.structs import fields, replace

from eventcloud.errors import AccessError, AuthenticationError
from eventcloud.peers.dispatch import RULES
from eventcloud.peers.peer import Peer
from eventcloud.proxies.admin import backup, operations
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.byzantine import Describe, Pushed, Submit
from eventcloud.wire.codec import _REQUEST_TYPES
from eventcloud.wire.messages.append import (
    Append,
    AppendPart,
    Forwarded,
    Keyed,
    Sequenced,
    UploadPart,
)
from eventcloud.wire.messages.operating import GetStatus
from eventcloud.wire.messages.publishing import (
    AwaitProgress,
    ListSources,
    OpenSource,
    StreamRequest,
)
from eventcloud.wire.messages.reading import CountQuads, FindVersion, Get, ListVersions
from eventcloud.wire.messages.records import ExportRecords
from eventcloud.wire.messages.spaces import Advertise, ListSpaces
from eventcloud.wire.messages.subscribing import (
    Acknowledge,
    Credit,
    FindMailbox,
    ListMailboxes,
    MailboxRequest,
    PushNotifications,
    Subscribe,
    Unsubscribe,
)
from eventcloud.wire.security.tokens import Grant
from tests.peers.simulated import READINGS, Client, simulated

USUAL = "read", "write", "subscribe"
ANN, BOB = Grant("a1", "ann", USUAL), Grant("b1", "bob", USUAL)


@pytest.fixture
def holding(monkeypatch):
    """The virtual network has no TLS, so new connections are simply given the grant in turn."""
    turn, serve = [None], Peer._serve

    async def serve_with_grant(self, connection):
        if not connection.remote.peer:
            connection.grant = turn[0]
        await serve(self, connection)

    @asynccontextmanager
    async def session(world, grant, **options):
        turn[0] = grant
        try:
            async with world.session(**options) as opened:
                turn[0] = None
                yield opened
        finally:
            turn[0] = None

    monkeypatch.setattr(Peer, "_serve", serve_with_grant)
    return session


def test_every_request_of_a_client_has_a_rule():
    kinds = {k for k in _REQUEST_TYPES.values() if k.__module__.startswith("eventcloud.wire.")}
    kinds -= {PushNotifications}  # which clients serve
    kinds -= {Describe, Submit, Pushed}  # which only carry those, in a Byzantine cloud
    assert kinds == RULES.keys()
    for kind in kinds:
        if issubclass(kind, StreamRequest | MailboxRequest) and RULES[kind] != ["admin"]:
            assert "grant" in [field.name for field in fields(kind)], kind


@simulated
async def test_nobody_advertises_under_anothers_name(world, holding):
    await world.start_cloud(2)
    async with holding(world, ANN) as ann, holding(world, BOB) as bob:
        offer = Advertise("<urn:space>", "feed", (None, None, None), offered=True)
        await bob.call(offer)  # the name is nobody's yet
        await Client(ann).publish([1], "feed")
        assert await bob.call(replace(offer, offered=False))
        for name in "feed", "~webhooks":
            with pytest.raises(AccessError, match="someone else"):
                await bob.call(replace(offer, source=name))
        await ann.call(offer)
        assert len(await bob.call(ListSpaces("offer", "<", ("", "")))) == 1


@simulated
async def test_no_request_reaches_anothers_names(world, holding):
    await world.start_cloud(2)
    async with holding(world, ANN) as ann, holding(world, BOB) as bob:
        made = await ann.call(Subscribe("box", READINGS, "bindings", attachment=b"secret"))
        mailbox, anns, bobs = made.subscription.id, [], []
        ann.readers["same"], bob.readers["same"] = anns.append, bobs.append
        await ann.call(Credit("same", {mailbox: 0}))
        await bob.call(Credit("same", {mailbox: 0}, grant=ANN))
        await Client(ann).publish([1], "feed")
        await world.until(lambda: anns and bobs)
        assert anns[0].batches[0].notifications
        assert [(p.gone, p.notifications) for mail in bobs for p in mail.batches] == [(True, [])]
        for request in [
            OpenSource("feed", "bob", 1, ANN),
            OpenSource("~webhooks", "bob", 0),
            AppendPart("feed", 1, 2, 0, b""),
            Append("feed", Sequenced(1, 2, 2), b"", 1),
            UploadPart("feed", 1, 0, b""),
            Append("feed", Keyed(bytes(16), bytes(16), bytes(16)), b"", 1, 1),
            Append("feed", Forwarded("far", "feed", [(1, [1])]), b"", 1, 1),
            AwaitProgress("feed", 1),
            Subscribe("box", READINGS, "bindings", attachment=b"mine"),
            FindMailbox("box", ANN),
            Acknowledge({mailbox: 1}),
            Unsubscribe("box", mailbox),
        ]:
            with pytest.raises(AccessError, match="someone else"):
                await bob.call(request)
        assert await bob.call(ListSources()) == await bob.call(ListMailboxes()) == []
        (state,) = await ann.call(ListMailboxes())
        assert (state.attachment, state.acked, state.grant) == (b"secret", 0, ANN)


@simulated
async def test_a_name_made_without_a_token_is_for_the_holder_of_that_name(world, holding):
    await world.start_cloud(1)
    async with world.session() as session:
        await Client(session).publish([1], "ann")
    async with holding(world, BOB) as bob, holding(world, ANN) as ann:
        with pytest.raises(AccessError):
            await Client(bob).publish([2], "ann")
        assert await Client(ann).publish([2], "ann") == 2


@simulated
async def test_a_mailbox_records_the_token_that_answers_for_it(world, holding):
    await world.start_cloud(1)
    renewed, boss = Grant("a2", "ann", USUAL), Grant("c1", "boss", ("admin",))
    for grant, expected in (ANN, ANN), (boss, ANN), (None, ANN), (renewed, renewed):
        async with holding(world, grant) as session:
            state = await session.call(Subscribe("box", READINGS, "bindings"))
        assert (state.owner, state.grant) == ("ann", expected)


@pytest.mark.parametrize("fate", ["revoked", "expired"])
@simulated
async def test_a_call_under_way_ends_with_its_token(world, holding, fate):
    await world.start_cloud(3)
    async with world.session() as operator:
        soon_ms = operator.environment.now_ms() + 2000 if fate == "expired" else None
        async with holding(world, Grant("t", "ann", ("admin",), (), soon_ms)) as ann:
            entry = (await ann.entry()).remote.peer.id
            ids = [machine.peer.directory.me.id for machine in world.machines]
            for machine in [m for m, id_ in zip(world.machines, ids, strict=True) if id_ != entry]:
                machine.crash()
            if fate == "revoked":
                operator._entry = await operator._reach((await ann.entry()).remote.peer.address)
                world.tasks.start_soon(_revoke_as_far_as_possible, operator)
                await trio.sleep(2.5)  # its look at the zones takes three seconds
            else:
                await trio.sleep(1.5)
            with pytest.raises(AuthenticationError, match=fate):
                await ann.call_once(GetStatus())


async def _revoke_as_far_as_possible(session):
    with trio.move_on_after(3.2):
        await operations.revoke(session, "t")


def test_owners_and_revocations_outlast_races_restarts_and_a_restore(holding, tmp_path):
    async def check(world):
        for machine in world.machines:
            with pytest.raises(AuthenticationError):
                async with holding(world, Grant("t1", "ann", USUAL), address=machine.address):
                    pass
        async with world.session() as session:
            assert await operations.revoked(session) == ["t0", "t1", "t2"]
        async with holding(world, BOB) as bob, holding(world, ANN) as ann:
            for request in FindMailbox("box"), *(AwaitProgress(n, 1) for n in sources):
                with pytest.raises(AccessError):
                    await bob.call(request)
                await ann.call(request)

    async def race(world, number):
        async with world.session(address=world.machines[number].address) as session:
            await operations.settings(session, {"lease_s": 40 + number})
            await operations.revoke(session, f"t{number}")
            await operations.settings(session, {"lease_s": 50 + number})

    async def original(world):
        await world.start_cloud(3)
        async with holding(world, ANN) as ann:
            await Client(ann).publish([1], "feed")
            await ann.call(Subscribe("box", READINGS, "bindings"))
        async with trio.open_nursery() as tasks:
            for number in range(3):
                tasks.start_soon(race, world, number)
        await check(world)
        for machine in world.machines:
            machine.crash()
        for machine in world.machines:
            machine.boot()
        await world.until_healthy()
        await check(world)
        async with world.session() as session, holding(world, ANN) as ann:
            call = session.call

            async def call_after_a_new_source(request):
                if request == ExportRecords("history"):
                    sources.append("late")
                    await Client(ann).publish([2], "late")
                return await call(request)

            session.call = call_after_a_new_source
            await backup.backup(session, tmp_path, lambda *_: None)

    async def restored(world):
        await world.start_cloud(2)
        async with world.session() as session:
            await backup.restore(session, tmp_path, lambda *_: None)
        await check(world)

    sources = ["feed"]
    run_simulation(1, original)
    run_simulation(2, restored)


@simulated
async def test_a_graph_beyond_the_token_has_no_past(world, holding):
    await world.start_cloud(1)
    async with world.session() as session:
        for graph in "<urn:ours:g>", "<urn:theirs:g>":
            await Client(session).publish([1], graph=graph)
    async with holding(world, Grant("c1", "cy", USUAL, graph_prefixes=("urn:ours:",))) as cy:
        for graph, versions in ("<urn:ours:g>", 1), ("<urn:theirs:g>", 0):
            assert len(await cy.call(ListVersions(graph))) == versions
            assert await cy.call(FindVersion(graph, None, 2**60)) == versions
            assert await cy.call(CountQuads((None, None, None, graph), None, 1)) == 2 * versions
            assert bool((await cy.call(Get((None, None, None, graph), None, 1))).quads) == versions
