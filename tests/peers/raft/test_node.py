"""Raft's core, with messages and syncs moved by hand."""

from random import Random

import pytest

from eventcloud.peers.raft.log import LogEntry, Membership, Position, RaftLog
from eventcloud.peers.raft.messages import AppendAccepted, AppendEntries, RequestVote, VoteResponse
from eventcloud.peers.raft.node import Fanout, HardState, Raft, Role
from eventcloud.peers.raft.progress import ProgressState
from eventcloud.wire.codec import from_plain, to_plain

START = Position(1, 1)


class Group:
    def __init__(self, voters="abc", learners="", seed=0):
        self.random = Random(seed)
        self.membership = Membership(tuple(voters), tuple(learners))
        self.disks = {name: (HardState(), START, []) for name in voters + learners}
        self.members, self.cut_off, self.slow_disks = {}, set(), set()
        for name in self.disks:
            self.restart(name)

    def __getitem__(self, name):
        return self.members[name]

    def restart(self, name):
        hard_state, base, entries = self.disks[name]
        self.members[name] = Raft(name, hard_state, RaftLog(base, list(entries)), self.random)
        self[name].restore(START, self.membership)

    def sync(self, name):
        ready, (_, _, entries) = self[name].take_ready(), self.disks[name]
        if ready.tail:
            entries = entries[: ready.tail[0] - START.index - 1] + ready.tail[1]
        self.disks[name] = ready.hard_state, START, entries
        self[name].advance(ready)

    def settle(self):
        busy = True
        while busy:
            busy = False
            for name, member in self.members.items():
                if member.has_ready and name not in self.slow_disks:
                    self.sync(name)
                    busy = True
                for recipient, message in member.take_messages():
                    if self.cut_off.isdisjoint([name, recipient]):
                        self[recipient].step(name, message)
                        busy = True

    def tick(self, times):
        for _ in range(times):
            for member in self.members.values():
                member.tick()
            self.settle()

    def elect(self, name):
        self[name].campaign(is_transfer=True)
        self.settle()
        assert self[name].role is Role.LEADER
        return self[name]

    def leaders(self):
        return [name for name, member in self.members.items() if member.role is Role.LEADER]

    def committed(self, name):
        entries = self[name].log.between(START.index, self[name].commit_index, 1 << 30)
        return [entry.command for entry in entries if entry.command]


def test_an_entry_commits_only_once_a_majority_has_synced_it():
    group = Group()
    leader = group.elect("a")
    group.slow_disks = {"a", "b"}
    leader.propose(b"x")
    group.tick(1)
    assert group.committed("a") == []
    group.slow_disks = {"a"}
    group.settle()
    assert group.committed("a") == [b"x"]


def test_a_follower_beyond_the_majority_gets_its_entries_at_the_next_tick():
    group = Group()
    leader = group.elect("a")
    for command in b"x", b"y":
        leader.propose(command)
        group.settle()
    assert group.committed("a") == [b"x", b"y"]
    assert group["c"].log.last_index == leader.log.last_index - 2
    group.tick(1)
    assert group["c"].log.last == leader.log.last


def test_a_slow_follower_holds_up_commits_for_one_tick_only():
    group = Group()
    leader = group.elect("a")
    group.slow_disks = {"b"}
    leader.propose(b"x")
    group.tick(1)
    leader.propose(b"y")
    group.settle()
    assert group.committed("a") == [b"x", b"y"]


@pytest.mark.parametrize("is_probe", [False, True])
@pytest.mark.parametrize("is_lost", [False, True])
def test_entries_that_take_long_are_sent_again_only_if_they_were_lost(is_lost, is_probe):
    group, under_way = Group("ab"), []
    leader, step = group.elect("a"), group["b"].step
    group["b"].step = lambda sender, message: (
        under_way.append(message) if isinstance(message, AppendEntries) else step(sender, message)
    )
    if is_probe:
        leader.report_unreachable("b")
    leader.propose(b"x")
    group.tick(40)
    assert sum(len(each.entries) for each in under_way) == 1
    group["b"].step = step
    for message in under_way[is_lost:]:
        step("a", message)
    group.tick(2)
    assert group.committed("a") == [b"x"]


def test_a_leader_that_returns_with_an_old_disk_helps_elect_nobody_who_lacks_a_commit():
    group = Group()
    leader = group.elect("a")
    old_disk = group.disks["a"]
    leader.propose(b"x")
    group.settle()
    assert group.committed("a") == [b"x"]
    group.disks["a"] = old_disk
    group.restart("a")
    group["c"].campaign()
    group.tick(20)
    (new_leader,) = group.leaders()
    assert group.committed(new_leader) == [b"x"]


def test_votes_and_acknowledgements_wait_for_the_disk():
    group = Group()
    group["b"].step("a", RequestVote(2, START, pre_vote=False))
    assert group["b"].take_messages() == []
    group.sync("b")
    assert group["b"].take_messages() == [("a", VoteResponse(2, True, pre_vote=False))]
    group.restart("b")
    group["b"].step("c", RequestVote(2, START, pre_vote=False))
    assert group["b"].take_messages() == [
        ("c", VoteResponse(2, False, pre_vote=False, restarted=True))
    ]


def test_a_slow_disk_causes_no_election():
    group = Group()
    leader = group.elect("a")
    term, group.slow_disks = leader.term, set("abc")
    leader.propose(b"x")
    group.tick(50)
    assert (group.leaders(), leader.term) == (["a"], term)


def test_a_member_that_was_cut_off_does_not_oust_the_leader():
    group = Group()
    term = group.elect("a").term
    group.cut_off = {"c"}
    group.tick(50)
    group.cut_off = set()
    group.tick(20)
    assert (group.leaders(), group["c"].term) == (["a"], term)


def test_a_leader_that_is_cut_off_steps_down_and_its_entries_give_way():
    group = Group()
    old = group.elect("a")
    group.cut_off = {"a"}
    old.propose(b"lost")
    heartbeat_round = old.request_heartbeat()
    group.settle()
    assert old.confirmed_round() < heartbeat_round
    group.tick(30)
    (new,) = group.leaders()
    group[new].propose(b"kept")
    group.cut_off = set()
    group.tick(20)
    assert new != "a"
    assert group.committed("a") == [b"kept"]


def test_an_earlier_terms_entry_is_not_committed_by_counting_copies():
    group = Group()
    group.elect("a")
    group.cut_off = {"b", "c"}
    old = group["a"].propose(b"old")
    group.tick(15)
    group["a"].campaign(is_transfer=True)
    group.sync("a")
    group["a"].step("b", VoteResponse(group["a"].term, True, pre_vote=False))
    group.sync("a")
    group["a"].step("b", AppendAccepted(group["a"].term, old.index))
    assert (group.leaders(), group.committed("a")) == (["a"], [])


def test_a_learner_gets_the_log_but_counts_for_nothing():
    group = Group("ab", learners="c")
    leader = group.elect("a")
    group.cut_off = {"b"}
    leader.propose(b"x")
    group.settle()
    assert (group["c"].log.last, group.committed("a")) == (leader.log.last, [])


def test_one_membership_change_at_a_time():
    group = Group("ab", learners="cd")
    leader = group.elect("a")
    leader.change_membership(Membership(tuple("abc"), ("d",)))
    leader.change_membership(Membership(tuple("abcd")))
    assert leader.voters == tuple("abc")
    group.settle()
    leader.change_membership(Membership(tuple("abcd")))
    assert leader.voters == tuple("abcd")


@pytest.mark.parametrize(
    ("voters", "learners", "complaint"),
    [
        ("abcde", "", "one at a time"),
        ("abd", "", "one at a time"),
        ("abc", "c", "named twice"),
        ("bc", "a", "transfer its leadership"),
    ],
)
def test_an_unsafe_membership_is_never_logged(voters, learners, complaint):
    leader = Group("abc", learners="de").elect("a")
    last = leader.log.last
    with pytest.raises(AssertionError, match=complaint):
        leader.change_membership(Membership(tuple(voters), tuple(learners)))
    assert leader.log.last == last


def test_a_follower_without_a_state_machine_gets_entries_again_after_a_snapshot():
    group = Group()
    leader = group.elect("a")
    assert leader.progress["c"].state is ProgressState.REPLICATE
    group["c"].discard()
    leader.propose(b"x")
    group.tick(4)
    assert leader.progress["c"].state is ProgressState.SNAPSHOT
    assert group["c"].log.last_index == 0
    group["c"].restore(START, group.membership)
    group.tick(4)
    assert leader.progress["c"].state is ProgressState.REPLICATE
    assert group.committed("c") == [b"x"]


def test_a_deposed_leader_defers_no_entries():
    group = Group()
    leader = group.elect("a")
    leader.propose(b"x")
    group.settle()
    assert leader.fanout is Fanout.DEFERRING
    group.elect("b")
    assert leader.fanout is not Fanout.DEFERRING


def test_hard_states_and_entries_are_stored_as_format_2_stored_them():
    assert to_plain(HardState(7, "a", Position(3, 9))) == [7, "a", [3, 9]]
    entry = from_plain([7, b"x", [["a"], ["b"], 5]], LogEntry)
    assert entry == LogEntry(term=7, data=b"x", membership=Membership(("a",), ("b",), 5))


def test_a_large_command_is_stored_compressed_and_counted_at_its_full_size():
    command = b"quad " * 10_000
    entry = from_plain(to_plain(LogEntry.of(7, command)), LogEntry)
    assert entry.command == command
    assert len(entry.data) < 1000 < len(command) < entry.size_bytes


def test_leadership_passes_to_a_successor_once_it_has_caught_up():
    group = Group()
    leader = group.elect("a")
    leader.propose(b"x")
    leader.transfer_leadership("c")
    group.settle()
    assert (group.leaders(), group.committed("c")) == (["c"], [b"x"])


def test_a_member_that_lost_its_log_still_refuses_a_candidate_that_lacks_it():
    group = Group()
    leader = group.elect("a")
    group.cut_off = {"c"}
    leader.propose(b"only on a and b")
    group.settle()
    group["b"].discard()
    group.cut_off = {"a"}
    group.tick(60)
    assert group.leaders() == []


@pytest.mark.parametrize("seed", range(40))
def test_committed_entries_survive_loss_reordering_and_crashes(seed):
    group, in_transit, history, leaders = Group("abcde"[: 3 + seed % 3], seed=seed), [], [], {}
    random = group.random
    for step in range(3000):
        name, dice = random.choice(list(group.members)), random.random()
        member = group[name]
        if dice < 0.12:
            member.tick()
        elif dice < 0.2 and member.role is Role.LEADER:
            member.propose(b"%d" % step)
        elif dice < 0.4:
            group.sync(name)
        elif dice < 0.403:
            group.restart(name)
        elif in_transit:
            sender, recipient, message = in_transit.pop(random.randrange(min(6, len(in_transit))))
            for _ in range(random.choices([0, 1, 2], [2, 17, 1])[0]):
                group[recipient].step(sender, message)
        in_transit += [(name, *each) for each in group[name].take_messages()]
        for leader in group.leaders():
            assert leaders.setdefault(group[leader].term, leader) == leader
        committed = group.committed(name)
        assert committed[: len(history)] == history[: len(committed)]
        history = max(history, committed, key=len)
    group.tick(40)
    assert history
    assert all(group.committed(name)[: len(history)] == history for name in group.members)


def test_a_leader_that_crashes_as_it_becomes_the_only_voter_is_elected_again():
    group = Group("ab")
    leader = group.elect("a")
    group.slow_disks.add("a")
    leader.change_membership(Membership(("a",), ("b",)))
    group.settle()
    group.slow_disks.clear()
    group.restart("a")
    group.tick(100)
    assert len(group.leaders()) == 1
