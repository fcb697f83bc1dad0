"""The W3C's SHACL Core tests. $SHACL_TESTS is data-shapes-test-suite/tests of w3c/data-shapes."""

import os
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from eventcloud.rdf.reading import Document
from eventcloud.shacl.graph import Graph, sh
from eventcloud.shacl.paths import read_path
from eventcloud.shacl.shapes import Shapes

SUITE = Path(os.environ.get("SHACL_TESTS", "/nonexistent")) / "core"
pytestmark = pytest.mark.skipif(not SUITE.is_dir(), reason="needs $SHACL_TESTS: see this file")
MF = "<http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#%s>"
SHT = "<http://www.w3.org/ns/shacl-test#%s>"


@cache
def triples_in(path):
    return [quad[:3] for quad in Document.from_path(path, base=path.as_uri()).quads()]


def files():
    return [path for path in sorted(SUITE.glob("*/*.ttl")) if "sht:Validate" in path.read_text()]


@pytest.mark.parametrize("path", files(), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_results_are_the_expected_ones(path):
    test = Graph(triples_in(path))
    ((action,),), ((report,),) = (test.links[MF % name].values() for name in ("action", "result"))
    data, shapes = (
        triples_in(Path(unquote(urlsplit(test.objects(action, SHT % name)[0][1:-1]).path)))
        for name in ("dataGraph", "shapesGraph")
    )

    shapes = [each for each in shapes if each[1] != sh("nodeShape")]  # a draft's, in one test

    def described(result):
        names = "focusNode value sourceShape sourceConstraintComponent resultSeverity resultPath"
        *terms, path = (next(iter(test.objects(result, sh(n))), None) for n in names.split())
        return *terms, path and read_path(test, path)

    found = (
        (r.focus, r.value, r.shape, sh(f"{r.component}ConstraintComponent"), r.severity, r.path)
        for r in Shapes(shapes).validate(data, most_results=1000)
    )
    assert Counter(found) == Counter(map(described, test.objects(report, sh("result"))))
