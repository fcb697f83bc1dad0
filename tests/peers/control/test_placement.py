from collections import Counter

import pytest

from eventcloud.peers.consensus.log import Membership
from eventcloud.peers.control.placement import Situation, next_membership


def steps(voters, others="", *, home="a", gone="", leaving="", hosts=None):
    """The voters after each step, among peers named by letters, each on its own host by default."""
    membership, peers, seen = Membership(tuple(voters)), voters + others, []
    while membership:
        seen.append("".join(sorted(membership.voters)))
        candidates = [p for p in others if p not in membership.members]
        on_hosts = dict(zip(peers, hosts or peers, strict=True))
        in_step = set(membership.members) - set(gone)
        now = Situation(
            membership, home, 3, in_step, set(gone), set(leaving), candidates, on_hosts, Counter()
        )
        membership = next_membership(now)
    return list(dict.fromkeys(seen))


@pytest.mark.parametrize(
    ("taken", "wanted"),
    [
        (steps("a", "bcd"), ["a", "ab", "abc"]),
        (steps("abc", "d"), ["abc"]),
        (steps("abc", "d", home="d"), ["abc", "abcd", "abd"]),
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
