"""The driver of a peer's Raft groups."""

from random import Random

import trio

from eventcloud.peers.raft.log import Membership, Position
from eventcloud.peers.raft.messages import RequestVote
from eventcloud.peers.raft.multiraft import MultiRaft, RaftBatch
from eventcloud.peers.raft.node import Raft
from eventcloud.waiting import background_tasks
from tests.peers.overlay.test_routing import run


class DiskAndNetwork:
    def __init__(self):
        self.votes = []

    async def write(self, _):
        await trio.sleep(0.001)

    def tell(self, peer, batch, bulk=False):
        self.votes += [(peer, vote.granted) for _, vote in batch.messages]


def test_an_unused_blank_log_costs_no_ticks_yet_keeps_its_vote_and_can_be_started(monkeypatch):
    async def scenario():
        around, ticked = DiskAndNetwork(), []
        groups = MultiRaft("me", {}, around, around, Random(1), 1024)
        ask = RaftBatch([("voted", RequestVote(1, Position(), pre_vote=False))])
        async with background_tasks() as tasks:
            tasks.start_soon(groups.run)
            held = groups.log("held")
            groups.receive("first", ask)
            await trio.sleep(100)
            monkeypatch.setattr(Raft, "tick", lambda raft: ticked.append(raft))
            await trio.sleep(1)
            assert not ticked

            groups.receive("second", ask)
            held.restore(Position(), Membership(("me",)))
            await trio.sleep(1)
        assert around.votes == [("first", True), ("second", False)]
        assert held.leader == "me"

    run(scenario)
