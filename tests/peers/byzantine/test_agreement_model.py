"""The agreement alone, under an adversary who has the network, the timers and one member's key.

The cheat is two honest copies of that member, which hear different things, and so say different
things. Members also crash, and keep only what they had synced.
"""

from random import Random

import pytest
from msgspec.structs import replace

from eventcloud.peers.byzantine.agreement.checks import Checks
from eventcloud.peers.byzantine.agreement.core import Agreement, VotingState
from eventcloud.peers.byzantine.agreement.messages import Ballot, Continue
from eventcloud.peers.byzantine.agreement.pace import Pace
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.codec import encode
from eventcloud.wire.security.credentials import Credentials
from eventcloud.wire.security.tokens import KeyedGrant

MEMBERS = "a", "b", "c", "d"
SEEDS = range(300)


class Unforged(Credentials):
    """Quick signatures, for a model in which nobody tries to forge one."""

    def sign(self, statement):
        return self.secret + encode(statement)

    def is_signed(self, statement, key, signature):
        return signature == key + encode(statement)


def credentials_of(name):
    grants = {
        each: KeyedGrant(each, "", (), key=each.encode(), is_replica=True) for each in MEMBERS
    }
    return Unforged(1, grants.get, name, name.encode(), MEMBERS)


class Node:
    def __init__(self, name, model):
        self.name, self.model, self.credentials = name, model, credentials_of(name)
        self.roster, self.state, self.decided = Roster.first(self.credentials), VotingState(), []
        self.start()

    def start(self):
        pace = Pace(lambda: self.model.now, lambda: 1)
        self.core = Agreement(self.credentials, "disk", self.roster, self.state, pace)
        self.flush()

    def add_request(self):
        place = self.model.random.randbytes(4), 1, 0, 0
        request = SignedRequest.of(self.credentials, place, Continue())
        self.core.pool.add(request, self.name, True, self.model.now)

    def flush(self):
        if not self.core.pool.oldest:
            self.add_request()
        ready = self.core.take_ready()
        self.roster, self.decided = ready.roster, self.decided + ready.decided
        self.state = ready.state or (VotingState() if ready.decided else self.state)
        for to, message in ready.messages:
            nodes = [self] if to == self.name else [n for n in self.model.nodes if n.name == to]
            self.model.in_flight += ((self, each, message) for each in nodes)


class Model:
    def __init__(self, seed):
        self.random, self.now, self.in_flight, self.nodes = Random(seed), 0.0, [], []
        cheat = self.random.choice(MEMBERS[:2])
        self.nodes += [Node(name, self) for name in (*MEMBERS, cheat)]
        self.honest = [each for each in self.nodes if each.name != cheat]

    def deliver(self, arrives):
        while self.in_flight and max(len(each.decided) for each in self.nodes) < 6:
            sender, to, message = self.in_flight.pop(self.random.randrange(len(self.in_flight)))
            if arrives(sender, to, message):
                to.core.receive(sender.name, message)
                to.flush()

    def time_out(self, nodes):
        self.now += 10_000
        for each in nodes:
            each.core.tick()
            each.flush()

    def attack(self):
        """In each turn, each kind of vote reaches only some, and one side is deaf to the other."""
        for _ in range(12):
            sides = {each: self.random.random() < 0.25 for each in self.nodes}
            deaf = {(n, p) for n in self.nodes for p in ("prepare", "commit") if self.is_deaf(p)}

            def arrives(sender, to, message, sides=sides, deaf=deaf):
                phase = getattr(message, "vote", None) and message.vote.phase
                return sides[sender] == sides[to] and (to, phase) not in deaf

            self.deliver(arrives)
            if self.random.random() < 0.5:
                self.random.choice(self.nodes).start()
            self.time_out(self.nodes)

    def is_deaf(self, phase):
        return self.random.random() < (0.5 if phase == "commit" else 0.1)

    def has_forked(self):
        blocks = {(d.block.height, d.block.digest) for each in self.honest for d in each.decided}
        return len(blocks) > len(dict(blocks))


def forks(seed):
    model = Model(seed)
    model.attack()
    return model.has_forked()


def test_honest_members_never_decide_different_blocks_and_go_on_without_the_cheat():
    for seed in SEEDS:
        model = Model(seed)
        model.attack()
        longest = max((each.decided for each in model.nodes), key=len)
        for node in model.honest:
            for each in longest:
                node.core.adopt(each)
            node.flush()
        for _ in range(12):
            model.deliver(lambda sender, to, _, honest=model.honest: {sender, to} <= {*honest})
            if max(len(each.decided) for each in model.honest) >= min(len(longest) + 1, 6):
                break
            model.time_out(model.honest)
        else:
            pytest.fail(f"seed {seed} is stuck at height {len(longest) + 1}")
        assert not model.has_forked(), seed


def test_members_go_on_although_each_holds_requests_that_it_passed_on_in_vain():
    model = Model(1)
    for node in model.honest:
        node.add_request()
        for pending in node.core.pool._pending.values():
            assert node.core.pool.take_to_relay(pending, model.now, 1)
    model.in_flight.clear()
    for _ in MEMBERS:
        model.time_out(model.honest)
        model.deliver(lambda sender, to, _: {sender, to} <= {*model.honest})
    assert all(each.decided for each in model.honest)


def lower_the_quorum(patch):
    patch.setattr(Roster, "quorum", property(lambda roster: roster.faults + 1))


def forget_locks_in_a_crash(patch):
    start = Node.start

    def start_unlocked(node):
        node.state = VotingState(node.state.round)
        start(node)

    patch.setattr(Node, "start", start_unlocked)


def ignore_locks(patch):
    patch.setattr(Checks, "is_justified", lambda *_: True)
    hear = Agreement._on_change
    patch.setattr(
        Agreement,
        "_on_change",
        lambda core, b: hear(core, Ballot(replace(b.vote, locked_round=-1))),
    )


@pytest.mark.parametrize("plant", [lower_the_quorum, forget_locks_in_a_crash, ignore_locks])
def test_the_model_finds_a_fork_in_a_broken_protocol(plant, monkeypatch):
    plant(monkeypatch)
    assert any(map(forks, range(3000)))
