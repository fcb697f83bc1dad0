import os
import sys

from tests.cli.processes import CommandLine, wait_until

PLUGIN = '''
from eventcloud.control import Cut, Splitting


class Fixed(Splitting, frozen=True):
    """Always cuts the predicates at one place."""

    name = "fixed"
    position: int = 1

    def cut(self, cuts, sample, share):
        return Cut(1, self.position, True)
'''


def test_components_are_listed_swapped_tuned_and_added_in_a_running_cloud(tmp_path):
    (tmp_path / "fixed.py").write_text(PLUGIN)
    (metadata := tmp_path / "fixed-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: fixed\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[eventcloud.control]\nfixed = fixed\n")
    with CommandLine("", tmp_path) as cli:

        def start_peer(*options):
            paths = os.pathsep.join([str(tmp_path), *sys.path])
            peer = cli.start("peer", *options, env={"PYTHONPATH": paths})
            return peer.stdout.readline().split()[-1]

        def chosen(role, *words):
            (found,) = cli.json("control", role, *words, "--json")
            return found["use"], found["settings"]

        cli.address = start_peer("--data", "first", "--create")
        assert "fixed" in cli("control").stdout
        _, tuned = chosen("placement", "regularity", "log_bytes=64MiB", "day_s=12h")
        assert (tuned["log_bytes"], tuned["day_s"]) == (64 << 20, 12 * 3600)
        assert chosen("splitting", "off") == ("off", {})
        assert "choose a component" in cli.refusal("control", "splitting", "position=3")
        assert "no setting 'place'" in cli.refusal("control", "splitting", "fixed", "place=3")
        assert chosen("splitting", "fixed", "position=12345") == ("fixed", {"position": 12345})
        cli("put", "-", stdin=cli.events(range(1500)))  # a smaller zone is simply halved
        start_peer("--data", "second", "--tracker", cli.address)
        zones = wait_until(lambda: (s := cli.json("status", "--json"))["healthy"] and s["zones"])
        assert sorted(zone["box"]["predicate"][0] for zone in zones) == [0, 12345]
