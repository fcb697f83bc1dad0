"""How N-Quads on stdin are cut into events."""

import pytest

from eventcloud.errors import LimitError
from eventcloud.limits import Limits
from eventcloud.proxies.publishing.files import stdin_events
from eventcloud.proxies.publishing.files.options import FileOptions
from eventcloud.proxies.publishing.files.reader import FileReader
from eventcloud.proxies.publishing.files.resume import FilePosition
from eventcloud.rdf.writing import nquads, nquads_size

A, B, TRIPLE = (("<urn:s>", "<urn:p>", "<urn:o>", graph) for graph in ("<urn:a>", "<urn:b>", ""))


@pytest.fixture
def sent():
    return []


@pytest.fixture
def feed(tmp_path, monkeypatch, sent):
    def feed(quads, **given):
        (tmp_path / "stdin").write_text(nquads(quads))
        options = FileOptions(FileReader("nquads"), **given)
        with open(tmp_path / "stdin", "rb") as file:
            monkeypatch.setattr(stdin_events, "stdin", lambda: file)
            stdin_events.StdinEvents(options, FilePosition(), lambda e: sent.append(e[0])).run()

    return feed


def test_an_event_ends_when_the_graph_changes(feed, sent):
    feed([A, A, B, A])
    assert sent == [[A, A], [B], [A]]


@pytest.mark.parametrize(("graph", "graphs"), [(None, 2), ("<urn:g>", 1)])
def test_triples_get_a_graph(feed, sent, graph, graphs):
    feed([TRIPLE, TRIPLE, A, TRIPLE, TRIPLE], graph=graph)
    assert list(map(len, sent)) == [2, 1, 2]
    assert len({quad[3] for quad in sent[0] + sent[2]} - {""}) == graphs


@pytest.mark.parametrize("oversized", [[B, B], [("<urn:s>", "<urn:p>", "<urn:longer>", "<urn:b>")]])
def test_an_event_past_the_limit_is_discarded_whole_and_the_one_before_is_sent(
    feed, sent, oversized
):
    with pytest.raises(LimitError, match="the event <urn:b> is past the limit"):
        feed([A, *oversized], limits=Limits(publication_bytes=nquads_size([A])))
    assert sent == [[A]]
