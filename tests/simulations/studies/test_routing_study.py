"""`eventcloud simulate routing`, at the smallest size that its formulas hold for."""

import json
import subprocess
import sys
from random import Random

import networkx
import pytest

from eventcloud.simulations.studies.routing.mesh import Mesh, ZoneLayout
from eventcloud.simulations.studies.routing.sweep import study_routing


def test_the_command_gives_cans_figures_and_the_same_in_another_process(tmp_path):
    export = tmp_path / "overlay.graphml"
    arguments = "simulate", "routing", "--peers", "16", "--json", "--export", export
    done = subprocess.run(
        [sys.executable, "-m", "eventcloud", *arguments], capture_output=True, check=True
    )
    report = json.loads(done.stdout)
    assert report["mean_hops"] == pytest.approx(2, rel=0.1)
    assert report["mean_neighbours"] == 4
    assert networkx.is_isomorphic(networkx.read_graphml(export), networkx.hypercube_graph(4))

    again = study_routing([16], 1, lambda *_: None, shortcuts=True, export=None)
    assert again.rows == report["rows"]
    assert again.figures["mean_hops"] == pytest.approx(15 / 16, abs=0.05)


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_peer_starts_with_the_neighbours_of_what_it_holds_and_no_more(replicas):
    layout = ZoneLayout(41, Random(1))
    for router in Mesh(layout, replicas=replicas, max_shortcuts=256).routers.values():
        held = router.directory.hosted.values()
        near = {z.id for z in layout.zones.values() for own in held if own.box.borders(z.box)}
        assert router.directory.zones.keys() == near | {own.id for own in held}
