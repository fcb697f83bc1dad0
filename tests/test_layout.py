"""Rules for the source tree that the import linter cannot state."""

from collections import Counter
from pathlib import Path

import grimp
import networkx

ROOT = Path(__file__).parent.parent


def test_no_modules_import_each_other_in_a_circle():
    """Imports within functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("eventcloud", cache_dir=None)
    imports = networkx.DiGraph(
        (module, imported)
        for module in graph.modules
        for imported in graph.find_modules_directly_imported_by(module)
    )
    assert "eventcloud.peers.peer" in imports
    assert [each for each in networkx.strongly_connected_components(imports) if len(each) > 1] == []


def test_no_folder_has_many_more_than_twenty_modules():
    tops = "eventcloud", "peers", "proxies", "simulations"
    counts = Counter(file.parent for top in tops for file in (ROOT / top).rglob("[a-z]*.py"))
    assert {folder: count for folder, count in counts.items() if count > 22} == {}
