"""The oracle accepts a faultless ledger, and names the promise that each small lie in it breaks."""

from dataclasses import replace

import pytest

from eventcloud.simulations.faults.oracle.notifications import judge
from eventcloud.simulations.faults.oracle.observations import (
    Ledger,
    Notice,
    Opening,
    Read,
    Watch,
    Write,
)
from eventcloud.simulations.faults.workload.queries import MUTED, STAMP, VALUE, WITNESS, Query
from eventcloud.simulations.world import SimulationError

A, B, C = "<a>", "<b>", "<c>"
VALUED, MUTE = ("<s>", VALUE, '"007"', "<g>"), ("<s>", MUTED, "<why>", "<g>")
OTHER = ("<t>", VALUE, '"1"', "<h>")
UNMUTED = Query((("?s", VALUE, "?v"),), unless=("?s", MUTED, "?why"))


def stamp(write, graph="<g>"):
    return write, STAMP, STAMP, graph


class Run:
    """A writes a muted value, and a value in another graph; B unmutes the first; C is lost."""

    def __init__(self):
        ledger = self.ledger = Ledger()
        ledger.writes = self.a, self.b, self.c = [
            Write(A, [stamp(A), VALUED, MUTE, stamp(A, "<h>"), OTHER], [], 10, ("x", 1), 11, 12),
            Write(B, [stamp(B)], [MUTE], 20, ("x", 2), 21, 29),
            Write(C, [stamp(C), stamp(C, "<h>")], [], 30, ("x", 3)),
        ]
        self.witness = Watch("witness", WITNESS, False, 1, 2, drained=50)
        self.witness.notices = [
            Notice("x", 1, "<g>", ((A, A),), 13),
            Notice("x", 1, "<h>", ((A, A),), 14),
            Notice("x", 2, "<g>", ((A, B), (B, A), (B, B)), 25),
        ]
        self.watch = Watch("watch", UNMUTED, False, 3, 4, drained=50)
        self.notices = self.watch.notices = [
            Notice("x", 1, "<h>", (("<t>", '"1"'),), 15),
            Notice("x", 2, "<g>", (("<s>", '"007"'),), 26),
        ]
        ledger.watches = [self.witness, self.watch]
        self.stored = [stamp(A), VALUED, stamp(A, "<h>"), OTHER, stamp(B)]

    def read(self, moment, found):
        self.ledger.reads.append(Read("get", ("<s>", None, None, None), moment, moment + 1, found))

    def judge(self):
        judge(self.ledger, self.stored, keeps_all_history=True)


def test_a_read_may_or_may_not_see_a_write_that_it_overlaps():
    run = Run()
    for found in [VALUED], [VALUED, MUTE], 1, 2:
        run.read(22, found)
    run.judge()


def test_a_subscription_is_owed_no_write_begun_before_it_was_active_unless_it_replays():
    run = Run()
    run.watch.active = 11
    del run.notices[0]
    run.judge()
    run.watch.replays = True
    with pytest.raises(SimulationError, match="never told of <a>"):
        run.judge()


LIES = {
    "durable: .* acknowledged, and lost": lambda run: setattr(run.c, "acknowledged", 31),
    "durable: .* stored in part": lambda run: run.stored.append(stamp(C)),
    "durable: .* resumed x at #1, after": lambda run: run.ledger.openings.append(
        Opening("x", 40, 1, A)
    ),
    "read your writes: .* overtook": lambda run: setattr(run.b, "finished", 9),
    "ordered: .* comes late": lambda run: run.notices.reverse(),
    "exactly once: .* is a repeat": lambda run: run.notices.append(run.notices[-1]),
    "exactly once: watch was never told": lambda run: run.notices.pop(),
    "exactly once: the witness never saw": lambda run: run.witness.notices.pop(),
    "one meaning: watch@2": lambda run: run.notices.append(
        replace(run.notices.pop(), solutions=(("<s>", '"7"'),))
    ),
    "read your writes: .* lacks": lambda run: run.read(16, [VALUED]),
    "read your writes: .* has stale": lambda run: run.read(27, [VALUED, MUTE]),
    "read your writes: .* gave 0": lambda run: run.read(22, 0),
    "never partial or repeated": lambda run: run.read(40, [VALUED, VALUED]),
    "faithful": lambda run: run.read(40, [("<s>", VALUE, '"7"', "<g>")]),
}


@pytest.mark.parametrize("complaint", LIES)
def test_a_lie_is_caught(complaint):
    run = Run()
    LIES[complaint](run)
    with pytest.raises(SimulationError, match=complaint):
        run.judge()
