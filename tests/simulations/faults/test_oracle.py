"""The oracle accepts a faultless record, and names the promise that each small lie in it breaks."""

from dataclasses import replace

import pytest

from eventcloud.simulations.faults.oracle.history import reconstruct
from eventcloud.simulations.faults.oracle.notifications import check_history
from eventcloud.simulations.faults.oracle.observations import (
    Observations,
    ObservedWrite,
    Read,
    Received,
    SourceOpening,
    SubscriptionRecord,
)
from eventcloud.simulations.faults.workload.queries import (
    MUTED,
    ORDER_QUERY,
    STAMP,
    VALUE,
    ModelQuery,
)
from eventcloud.simulations.world import SimulationError

A, B, C = "<a>", "<b>", "<c>"
VALUED, MUTE = ("<s>", VALUE, '"007"', "<g>"), ("<s>", MUTED, "<why>", "<g>")
OTHER = ("<t>", VALUE, '"1"', "<h>")
UNMUTED = ModelQuery((("?s", VALUE, "?v"),), unless=("?s", MUTED, "?why"))


def stamp(write, graph="<g>"):
    return write, STAMP, STAMP, graph


class Run:
    """A writes a muted value, and a value in another graph; B unmutes the first; C is lost."""

    def __init__(self):
        observed = self.observed = Observations()
        observed.writes = self.a, self.b, self.c = [
            ObservedWrite(
                A, [stamp(A), VALUED, MUTE, stamp(A, "<h>"), OTHER], [], 10, ("x", 1), 11, 12
            ),
            ObservedWrite(B, [stamp(B)], [MUTE], 20, ("x", 2), 23, 29),
            ObservedWrite(C, [stamp(C), stamp(C, "<h>")], [], 30, ("x", 3)),
        ]
        self.observer = SubscriptionRecord("witness", ORDER_QUERY, False, 1, 2, drained=50)
        self.observer.notifications = [
            Received("x", 1, "<g>", ((A, A),), 13),
            Received("x", 1, "<h>", ((A, A),), 14),
            Received("x", 2, "<g>", ((A, B), (B, A), (B, B)), 25),
        ]
        self.record = SubscriptionRecord("watch", UNMUTED, False, 3, 4, drained=50)
        self.notifications = self.record.notifications = [
            Received("x", 1, "<h>", (("<t>", '"1"'),), 15),
            Received("x", 2, "<g>", (("<s>", '"007"'),), 26),
        ]
        observed.subscriptions = [self.observer, self.record]
        self.stored = [stamp(A), VALUED, stamp(A, "<h>"), OTHER, stamp(B)]

    def read(self, moment, found):
        self.observed.reads.append(
            Read("get", ("<s>", None, None, None), moment, moment + 1, found)
        )

    def check(self):
        check_history(
            reconstruct(self.observed, self.stored), self.observed, keeps_all_history=True
        )


def test_a_read_may_or_may_not_see_a_write_that_it_overlaps():
    run = Run()
    for found in [VALUED], [VALUED, MUTE], 1, 2:
        run.read(22, found)
    run.check()


def test_a_subscription_is_owed_no_write_begun_before_it_was_active_unless_it_replays():
    run = Run()
    run.record.active = 11
    del run.notifications[0]
    run.check()
    run.record.replays = True
    with pytest.raises(SimulationError, match="never told of <a>"):
        run.check()


LIES = {
    "durable: .* acknowledged, and lost": lambda run: setattr(run.c, "acknowledged", 31),
    "durable: .* stored in part": lambda run: run.stored.append(stamp(C)),
    "durable: .* resumed x at #1, after": lambda run: run.observed.openings.append(
        SourceOpening("x", 40, 1, A)
    ),
    "read your writes: .* overtook": lambda run: setattr(run.b, "finished", 9),
    "ordered: .* comes late": lambda run: run.notifications.reverse(),
    "exactly once: .* is a repeat": lambda run: run.notifications.append(run.notifications[-1]),
    "exactly once: watch was never told": lambda run: run.notifications.pop(),
    "exactly once: the observer never saw": lambda run: run.observer.notifications.pop(),
    "one meaning: watch@2": lambda run: run.notifications.append(
        replace(run.notifications.pop(), solutions=(("<s>", '"7"'),))
    ),
    "read your writes: .* lacks": lambda run: run.read(16, [VALUED]),
    "read your writes: .* has stale": lambda run: run.read(27, [VALUED, MUTE]),
    "read your writes: .* gave 0": lambda run: run.read(22, 0),
    "never partial or repeated": lambda run: run.read(40, [VALUED, VALUED]),
    "faithful": lambda run: run.read(40, [("<s>", VALUE, '"7"', "<g>")]),
}


@pytest.mark.parametrize("message", LIES)
def test_a_lie_is_caught(message):
    run = Run()
    LIES[message](run)
    with pytest.raises(SimulationError, match=message):
        run.check()
