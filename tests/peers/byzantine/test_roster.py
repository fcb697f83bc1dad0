"""What the roster makes of proofs and of operators' requests, in the order that a cheat picks."""

from msgspec.structs import replace

from eventcloud.peers.byzantine.agreement.messages import Block, Equivocation, Report, Vote
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.proxies.admin.keys import KeyFolder
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.messages.operating import Leave
from eventcloud.wire.security.keys import Keys


class Chain:
    def __init__(self, folder):
        KeyFolder.create(folder, faults="byzantine").certify_peer(folder / "peer-5")
        self.operator = Keys.load(folder).credentials(None)
        self.peers = [Keys.load(folder / f"peer-{n}").credentials(None) for n in range(1, 6)]
        self.roster = Roster.first(self.peers[0])

    def signed(self, maker, request):
        return SignedRequest.of(maker, (b"", 1, 0, self.roster.height), request)

    def add(self, *requests):
        before = self.roster
        block = Block(before.height + 1, before.digest, 1, before.leaders[0], list(requests))
        self.roster, _ = before.after(block, self.operator)

    def report(self, peer, incarnation="disk"):
        self.add(self.signed(peer, Report(incarnation, "here:1", {}, [], "", [])))


def vote_of(peer, digest, incarnation="disk"):
    vote = Vote("commit", 2, 0, digest, -1, peer.grant.id, incarnation)
    return replace(vote, signature=peer.sign(vote.statement))


def test_a_new_disk_excuses_a_second_vote_but_not_two_from_the_old_one(tmp_path):
    chain = Chain(tmp_path)
    cheat, witness = chain.peers[:2]
    chain.report(cheat, "new disk")
    votes = vote_of(cheat, b"a"), vote_of(cheat, b"b", "new disk")
    chain.add(chain.signed(witness, Equivocation(votes)))
    assert not chain.roster.retired
    chain.add(chain.signed(witness, Equivocation((votes[0], vote_of(cheat, b"b")))))
    assert list(chain.roster.retired) == [cheat.grant.id]


def test_an_operators_request_counts_neither_twice_nor_long_afterwards(tmp_path):
    chain = Chain(tmp_path)
    spare = chain.peers[4]
    chain.add(done := chain.signed(chain.operator, Leave(spare.grant.id)))
    held_back = chain.signed(chain.operator, Leave(spare.grant.id))
    chain.report(spare)
    chain.add(done)
    for _ in range(600):
        chain.add()
    chain.add(done, held_back)
    assert not chain.roster.retired
    chain.add(chain.signed(chain.operator, Leave(spare.grant.id)))
    assert list(chain.roster.retired) == [spare.grant.id]
