from collections import Counter

import pytest

from eventcloud.peers.control.placement.availability import Available, Regularity
from eventcloud.peers.control.placement.policy import Neighbours, Situation, next_membership
from eventcloud.peers.control.placement.presence import DAY_S, with_hour
from eventcloud.peers.raft.log import Membership


def steps(voters, others="", *, preferred_leader="a", gone="", leaving="", hosts=None):
    """The voters after each step, among peers named by letters, each on its own host by default."""
    membership, peers, seen = Membership(tuple(voters)), voters + others, []
    while membership:
        seen.append("".join(sorted(membership.voters)))
        candidates = [p for p in others if p not in membership.members]
        on_hosts = dict(zip(peers, hosts or peers, strict=True))
        in_sync = set(membership.members) - set(gone)
        now = Situation(
            membership,
            preferred_leader,
            3,
            in_sync,
            set(gone),
            set(leaving),
            candidates,
            on_hosts,
            Counter(),
        )
        membership = next_membership(now)
    return list(dict.fromkeys(seen))


@pytest.mark.parametrize(
    ("taken", "wanted"),
    [
        (steps("a", "bcd"), ["a", "ab", "abc"]),
        (steps("abc", "d"), ["abc"]),
        (steps("abc", "d", preferred_leader="d"), ["abc", "abcd", "abd"]),
        (steps("abc", "d", gone="b"), ["abc", "abcd", "acd"]),
        (steps("abc", gone="b"), ["abc"]),
        (steps("abc", leaving="b"), ["abc", "ac"]),
        (steps("abc", leaving="b", gone="c"), ["abc"]),
        (steps("a", leaving="a"), ["a"]),
        (steps("a", "bcde", hosts="11123"), ["a", "ad", "ade"]),
        (steps("abc", "de", hosts="11123"), ["abc", "abcd", "abd", "abde", "ade"]),
    ],
)
def test_replicas_are_added_before_they_are_removed_and_spread_over_hosts(taken, wanted):
    assert taken == wanted


def record(*online, until_hour=0):
    """Of a peer that is online in these hours of each day, up to the fourth."""
    presence = None
    for hour in range(3 * 24 + until_hour):
        if hour % 24 in online:
            presence = with_hour(presence, hour, DAY_S)
    return presence


def settle(placement, membership, presence, hour, away="", **more):
    """Takes steps at that hour of the fourth day until there is none, checking each."""
    while True:
        members = set(membership.members)
        candidates = [p for p in presence if p not in members and p not in away]
        now = Situation(
            *(membership, "a", 3, members - set(away), set(), set(), candidates),
            *({p: p for p in presence}, Counter(members)),
            away=members & set(away),
            presence=presence,
            time_s=(3 * 24 + hour) * 3600,
            **more,
        )
        if (step := next_membership(now, placement)) is None:
            return membership
        assert len(set(step.voters) ^ set(membership.voters)) <= 1
        assert len(step.voters) >= 3
        membership = step


def test_regularity_covers_the_night_and_moves_the_votes_before_dusk():
    def at(hour):
        day = record(*range(6, 20), until_hour=hour)
        night = record(*range(16, 24), *range(10), until_hour=hour)
        return dict.fromkeys("abcg", day) | dict.fromkeys("def", night), hour

    morning = settle(Regularity(), Membership(tuple("abc")), *at(8))
    assert (sorted(morning.voters), sorted(morning.learners)) == (list("abc"), list("def"))
    assert settle(Regularity(), morning, *at(12), away="def") == morning
    evening = settle(Regularity(), morning, *at(19))
    assert (sorted(evening.voters), sorted(evening.learners)) == (list("def"), list("abc"))
    assert len(settle(Regularity(copies=4), morning, *at(8)).members) == 4


@pytest.mark.parametrize(("calm_s", "wanted"), [(0, "abc"), (120, "acd")])
def test_a_replica_moves_to_a_more_available_peer_only_in_a_calm(calm_s, wanted):
    hours = {"a": 2, "b": 8, "c": 20, "d": 16}
    presence = {peer: record(*range(24 - count, 24)) for peer, count in hours.items()}
    settled = settle(Available(), Membership(tuple("abc")), presence, 0, calm_s=calm_s)
    assert "".join(sorted(settled.voters)) == wanted


def test_neighbours_come_before_strangers():
    first, presence = Membership(tuple("abc")), dict.fromkeys("abcde")
    settled = settle(Neighbours(), first, presence, 0, neighbours="be", calm_s=120)
    assert sorted(settled.voters) == list("abe")
