"""Signed sources on the simulator: against peers that lie, and through faults that are honest."""

import pytest
import trio
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from eventcloud.errors import IntegrityError
from eventcloud.peers.matching import plans
from eventcloud.peers.storage import state_machine
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.subscriptions.entry import SubscriptionEntry
from eventcloud.proxies.admin.backup import backup, restore
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.signing.history import verify
from eventcloud.proxies.signing.seals import Signer
from eventcloud.rdf.batch import Batch, Change, pack
from eventcloud.rdf.pacing import TURN_ITEMS, at_once
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.publishing import ReadHistory, SourceState
from eventcloud.wire.messages.subscribing import Evidence, StoredNotification
from eventcloud.wire.security import merkle
from eventcloud.wire.security.merkle import Tree, leaf_of, root_from
from tests.peers.simulated import Client, reading, simulated

KEY, OTHER_KEY = (Ed25519PrivateKey.from_private_bytes(bytes([n]) * 32) for n in (1, 2))
PUBLIC = KEY.public_key()
TRUST = {"source": PUBLIC, "twin": PUBLIC}


async def publish(session, numbers, graph=None, pause_s=None, key=KEY):
    """As a new publisher, whose head it returns. Without pauses it sends one batch."""
    source = Source(session, "source", key)
    for number in numbers:
        publication = Publication.of(reading(number, graph), [], session.limits)
        await source.submit(replace(publication, bookmark=f"at {number}"))
        if pause_s:
            await trio.sleep(pause_s)
    await source.flush()
    return source.signer.latest.head if key else None


async def outcomes(client, inbox, count):
    """Each notification's value, or why it was refused."""
    found = []
    for _ in range(count):
        try:
            found += await client.values(inbox, 1)
        except IntegrityError as error:
            found.append(str(error).split(": ", 1)[1])
    return found


def forged(notification, key, first=None):
    """An event of value 666, under a true signature of that key."""
    signer, change = Signer(key), Change(notification.graph, 0, [q[:3] for q in reading(666)], [])
    signer.resume(notification.source, SourceState(notification.source))
    sequence = first or notification.sequence
    seal = signer.signed(at_once(signer.sealing(sequence, sequence, [change])))
    evidence = Evidence(seal, leaf_of(sequence, change), 0, b"", False)
    return replace(notification, sequence=sequence, rows=[('"666"',)], evidence=evidence)


def with_evidence(notification, **changes):
    return replace(notification, evidence=replace(notification.evidence, **changes))


def with_other_value(notification):
    leaf = notification.evidence.leaf.replace(notification.rows[0][0], '"666"')
    return replace(with_evidence(notification, leaf=leaf), rows=[('"666"',)])


def with_flipped_signature(notification):
    seal = notification.evidence.seal
    return with_evidence(notification, seal=bytes([seal[0] ^ 1]) + seal[1:])


# What is sent in the place of a notification, given it and all the true ones before it.
LIES = [
    ("does not give that match", lambda n, _: replace(n, rows=[('"666"',)])),
    ("does not give that match", lambda n, _: replace(n, rows=n.rows * 2)),
    ("does not give that match", lambda n, _: replace(n, rows=[])),
    ("extend a graph", lambda n, _: replace(with_evidence(n, extends=True), rows=[('"666"',)])),
    ("not the one that was signed", lambda n, _: with_other_value(n)),
    ("not the one that was signed", lambda n, _: with_evidence(n, place=n.evidence.place + 1)),
    ("not the one that was signed", lambda n, _: with_evidence(n, path=b"")),
    ("another sequence or graph", lambda n, _: replace(n, graph="<urn:elsewhere>")),
    ("another sequence or graph", lambda n, _: replace(n, sequence=n.sequence + 1000)),
    ("not signed", lambda n, _: replace(n, evidence=None)),
    ("signature is false", lambda n, _: with_flipped_signature(n)),
    ("signature is false", lambda n, _: with_evidence(n, seal=b"rubbish")),
    ("not trusted", lambda n, _: forged(n, OTHER_KEY)),
    ("no key is trusted", lambda n, _: replace(n, source="stranger")),
    ("is for source 'source'", lambda n, _: replace(n, source="twin")),
    ("a repeat", lambda _, earlier: earlier[-1]),
    ("out of order", lambda _, earlier: earlier[-2]),  # the one that a lie displaced
    ("out of order", lambda _, earlier: earlier[0]),  # of an earlier batch
    ("forked", lambda n, _: forged(n, KEY)),
    ("forked", lambda n, _: forged(n, KEY, first=2 * len(LIES) + 3)),
]


@simulated
async def test_no_lie_of_a_peer_passes_and_the_truth_between_them_does(world, monkeypatch):
    relay, true_notifications = SubscriptionEntry.relay, {}

    def told(offset, encoded):
        notification = true_notifications[offset] = decode(encoded, StoredNotification)
        if offset % 2 or not 0 <= (turn := offset // 2 - 2) < len(LIES):
            return encoded
        return encode(
            LIES[turn][1](notification, [true_notifications[n] for n in range(1, offset)])
        )

    def lying_relay(entry, pushed):
        batches = [
            replace(
                p, notifications=[told(*each) for each in enumerate(p.notifications, p.after + 1)]
            )
            for p in pushed.batches
        ]
        relay(entry, replace(pushed, batches=batches))

    monkeypatch.setattr(SubscriptionEntry, "relay", lying_relay)
    await world.start_cloud(1)
    async with world.session() as session:
        client, count = Client(session), 2 * len(LIES) + 2
        inbox = await client.subscribe(trust=TRUST)
        await publish(session, [1, 2])
        await publish(session, range(3, count + 1))
        await publish(session, [count + 1])
        found = await outcomes(client, inbox, count + 1)
    assert [found[1], *found[::2]] == [2, *range(1, count + 2, 2)]
    for (cause, _), outcome in zip(LIES, found[3::2], strict=True):
        assert cause in str(outcome)


def with_altered_batch(batches):
    changes = Batch(batches[1].packed).changes(by_place=True)
    changes[0].added.pop()
    return [batches[0], replace(batches[1], packed=pack(changes, by_place=True)), *batches[2:]]


@simulated
async def test_verify_finds_each_way_to_rewrite_a_history(world, monkeypatch):
    await world.start_cloud(1)
    async with world.session() as session:
        heads = [await publish(session, [n, n + 1]) for n in (1, 3, 5)]
        for head in heads:
            assert (await verify(session, "source", PUBLIC, head))["head"] == heads[-1]
        signer, rival = Signer(KEY), [Change("<urn:g>", 0, [("<urn:s>",) * 3], [], place=1)]
        signer.resume("source", SourceState("source"))
        fork = {
            "packed": pack(rival, by_place=True),
            "seal": signer.signed(at_once(signer.sealing(3, 4, rival))),
        }
        rewritings = [
            ("3: it is missing", lambda b: [b[0], b[2]]),
            ("1: it is missing", lambda b: b[1:]),
            ("3: it is missing", lambda b: [b[0], b[2], b[1]]),
            ("3: its batch is not the one", with_altered_batch),
            ("3: its batch is damaged", lambda b: [b[0], replace(b[1], packed=b"?")]),
            ("3: it is not signed", lambda b: [b[0], replace(b[1], seal=b"")]),
            ("3: the history forks", lambda b: [b[0], replace(b[1], **fork), b[2]]),
            ("1: the history forks", lambda b: [b[0], *b]),
        ]

        def serve(rewrite, **state):
            def page(tables, request):
                true = streams.history_page(tables, request)
                return replace(
                    true, state=replace(true.state, **state), batches=rewrite(true.batches)
                )

            monkeypatch.setattr(state_machine.READS[ReadHistory], "run", page)

        for cause, rewrite in rewritings:
            serve(rewrite)
            with pytest.raises(IntegrityError, match=cause):
                await verify(session, "source", PUBLIC)

        serve(lambda b: b[:2], sequence=4)  # only a head shows that the end was cut off
        assert (await verify(session, "source", PUBLIC))["last"] == 4
        with pytest.raises(IntegrityError, match="5: it is missing"):
            await verify(session, "source", PUBLIC, heads[2])
        serve(list)
        with pytest.raises(IntegrityError, match="forks from the head"):
            await verify(session, "source", PUBLIC, "4" + heads[0][1:])
        with pytest.raises(IntegrityError, match="not trusted"):
            await verify(session, "source", OTHER_KEY.public_key())


@simulated
async def test_the_chain_outlasts_retention_and_a_change_of_key(world):
    await world.start_cloud(1, Settings(history_s=5))
    async with world.session() as session:
        old, head = await publish(session, [1]), await publish(session, [2])
        await trio.sleep(20)
        assert (await verify(session, "source", PUBLIC, head))["publications"] == 0
        await publish(session, [3])
        await publish(session, [4], key=OTHER_KEY)
        both = [PUBLIC, OTHER_KEY.public_key()]
        assert (await verify(session, "source", both, head))["first"] == 3
        with pytest.raises(IntegrityError, match="older than the history"):
            await verify(session, "source", both, old)
        with pytest.raises(IntegrityError, match=r"4: .* not trusted"):
            await verify(session, "source")


@simulated
async def test_an_extension_passes_only_if_its_own_quads_give_the_match(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client = Client(session)
        alone = await client.subscribe(trust=TRUST, mode="event")
        pairs = "SELECT ?v { ?a <urn:value> ?v . ?b <urn:value> ?w FILTER(?w < ?v) }"
        across = await client.subscribe(pairs, trust=TRUST)
        await publish(session, [1, 2], "<urn:extended>")
        await publish(session, [3], "<urn:extended>", key=None)
        for number in 1, 2:
            event = (await client.listener.next(alone, 60)).event
            assert event == "".join(f"{' '.join(q)} .\n" for q in reading(number, "<urn:extended>"))
        assert await outcomes(client, alone, 1) == ["it is not signed"]
        assert "cannot be verified" in (await outcomes(client, across, 1))[0]


@simulated
async def test_hashing_a_wide_publication_is_not_taken_from_a_subscribers_budget(
    world, monkeypatch
):
    monkeypatch.setattr(plans, "_FULL_BUDGET", 3)
    monkeypatch.setattr(merkle, "TURN_ITEMS", 500)
    await world.start_cloud(1)
    async with world.session() as session:
        client, source = Client(session), Source(session, "source", KEY)
        inbox = await client.subscribe(trust=TRUST)
        others = [("<urn:s>", "<urn:p>", "<urn:o>", f"<urn:other:{n}>") for n in range(5000)]
        await source.submit(Publication.of([*others, *reading(7)], [], session.limits))
        assert await client.values(inbox, 1) == [7]


def test_signatures_survive_splits_failover_restore_and_replay(tmp_path):
    async def before(world):
        await world.start_cloud(3)
        async with world.session() as session:
            client = Client(session)
            inbox = await client.subscribe(name="durable", trust=TRUST)
            async with trio.open_nursery() as tasks:
                tasks.start_soon(publish, session, range(30), None, 0.4)
                await world.add_peer()
                for each in world.machines:
                    await world.until_healthy()
                    each.crash()
                    await trio.sleep(2)
                    await each.start()
            assert await client.values(inbox, 30) == list(range(30))
            async with trio.open_nursery() as tasks:
                tasks.start_soon(publish, session, range(30, 60), None, 0.01)
                await backup(session, tmp_path, lambda *_: None)
            return (await verify(session, "source", PUBLIC))["publications"]

    async def after(world):
        await world.start_cloud(2)
        async with world.session() as session:
            await restore(session, tmp_path, lambda *_: None)
            await (source := Source(session, "source")).open()
            assert source.bookmark == f"at {source.sequence - 1}"
            client, count = Client(session), source.sequence + 1
            await publish(session, [count - 1])
            assert (await verify(session, "source", PUBLIC))["publications"] == count > 30
            for options in {"name": "durable"}, {"since": "start"}:
                inbox = await client.subscribe(trust=TRUST, **options)
                assert await client.values(inbox, count) == list(range(count))

    assert run_simulation(1, before) == 60
    run_simulation(2, after)


def test_a_path_fits_its_own_leaf_and_place_alone():
    for size in range(1, 12):
        changes = [Change(f"<urn:{n}>", 0, [], [("<urn:s>",) * 3], n) for n in range(size)]
        tree = at_once(Tree.growing(1, changes))
        for place, change in enumerate(changes):
            leaf, path = leaf_of(1 + place, change), tree.path(place)
            fitting = [p for p in range(-1, 16) if root_from(leaf, p, size, path) == tree.root]
            assert fitting == [place]


def test_a_tree_grown_with_pauses_fits_its_leaves():
    triples = [("<urn:s>", "<urn:p>", f'"{n}"') for n in range(2 * TURN_ITEMS + 1)]
    changes = [Change("<urn:large>", 0, triples[5:], triples[:5])]
    changes += [Change(f"<urn:{n}>", 0, triples[:1], []) for n in range(TURN_ITEMS + 2)]
    assert list(Tree.growing(1, changes[:1])), "one large event must not hold the loop"
    tree = at_once(Tree.growing(1, changes))
    for place in 0, TURN_ITEMS - 1, TURN_ITEMS, len(changes) - 1:
        leaf = leaf_of(1, changes[place])
        assert root_from(leaf, place, len(changes), tree.path(place)) == tree.root
