import pytest

from eventcloud import background


class Clocks:
    """Stands for `time`, in a process whose other threads are busy or not."""

    def __init__(self, others_are_busy):
        self.others_are_busy, self.worked_s, self.slept_s = others_are_busy, 0.0, 0.0

    def thread_time(self):
        return self.worked_s

    def process_time(self):
        return self.worked_s + self.slept_s * self.others_are_busy

    def monotonic(self):
        return self.worked_s + self.slept_s

    def sleep(self, seconds):
        self.slept_s += seconds

    def work(self):
        for _ in range(100):
            self.worked_s += 0.01
            background.give_way()


@pytest.mark.parametrize(("others_are_busy", "slept_s"), [(True, 2.0), (False, 0.05)])
def test_work_gives_up_to_two_thirds_of_the_time_to_others(others_are_busy, slept_s, monkeypatch):
    monkeypatch.setattr(background, "time", clocks := Clocks(others_are_busy))
    background.giving_way(clocks.work)
    assert clocks.slept_s == pytest.approx(slept_s, rel=0.05)


def test_other_work_and_work_in_a_hurry_never_pause(monkeypatch):
    monkeypatch.setattr(background, "time", clocks := Clocks(others_are_busy=True))
    background.giving_way(lambda: (background.hurry(), clocks.work()))
    clocks.work()
    assert clocks.slept_s == 0
