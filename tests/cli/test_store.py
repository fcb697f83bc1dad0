import gzip
import json
import os
import pty
from contextlib import suppress

HOSTILE = r'"[bold]é😀 \u001B[31m' + "x" * 300 + '"'


def test_put_get_count_and_delete(cli):
    graph = f"<urn:{cli.name}>"
    lines = [
        f'<urn:s> {cli.value} "007"^^<http://www.w3.org/2001/XMLSchema#integer>',
        '<urn:s> <urn:p> "é"@fr',
    ]
    file = cli.file("data.nt.gz", gzip.compress("".join(f"{line} .\n" for line in lines).encode()))
    assert cli("put", file, "--graph", graph).stderr == "stored 2 quads\n"
    got = cli("get", "-g", graph, env={"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}).stdout
    assert sorted(got.splitlines()) == sorted(f"{line} {graph} ." for line in lines)
    assert cli("delete", "-p", cli.value, "-o", "007").stderr == "deleted 1 quad\n"
    assert cli.count("-g", graph) == 1


def test_replace_swaps_a_graph_and_an_empty_file_empties_it(cli):
    graph = f"<urn:{cli.name}>"
    cli("put", "-", "--graph", graph, stdin="<urn:s> <urn:p> 1, 2 .")
    cli("put", "-", "--graph", graph, "--replace", "--base", "urn:x/", stdin='<s> <p> "3" .')
    assert cli("get", "-g", graph).stdout == f'<urn:x/s> <urn:x/p> "3" {graph} .\n'
    cli("put", cli.file("empty.ttl", ""), "--graph", graph, "--replace")
    assert cli.count("-g", graph) == 0


def test_a_fault_in_any_file_stores_nothing(cli):
    good = cli.file("good.nq", cli.events([1]))
    bad = cli.file("bad.nq", cli.events([2]) + "<urn:s> <urn:a b> <urn:o> .\n")
    for command in "put", "publish":
        assert "bad.nq, line 2" in cli.refusal(command, good, bad)
    assert cli.count("-p", cli.value) == 0


def test_a_json_ld_context_comes_from_a_local_file(cli):
    context = cli.file("context.json", json.dumps({"@context": {"v": cli.value[1:-1]}}))
    url = f"http://{cli.name}.invalid/context"
    file = cli.file("data.jsonld", json.dumps({"@context": url, "@id": "urn:s", "v": "1"}))
    cli("put", file, "--context", f"{url}={context}")
    assert cli.count("-p", cli.value, "-g", "default") == 1


def test_query_formats(cli):
    cli("put", "-", stdin=cli.events(range(3)))
    select = cli.file("q.rq", f"\ufeff{cli.values_query}\r\nORDER BY ?v")
    assert cli("query", f"@{select}").stdout.split() == ["v", '"0"', '"1"', '"2"']
    assert cli("query", f"@{select}", "--format", "csv").stdout.split() == ["v", "0", "1", "2"]
    ask = f"ASK {{ ?s {cli.value} ?v }}"
    assert cli("query", "-", stdin=ask).stdout == "true\n"
    assert cli.json("query", ask, "--strict-default-graph", "--format", "json")["boolean"] is False
    construct = f"CONSTRUCT {{ ?s <urn:p> ?v }} {{ ?s {cli.value} ?v FILTER(?v = '1') }}"
    assert cli("query", construct).stdout == '<urn:s> <urn:p> "1" .\n'
    assert "gives no triples" in cli.refusal("query", ask, "--format", "turtle")
    assert "zone" in cli("query", ask, "--explain").stdout


def test_a_result_of_many_pages_comes_whole(cli):
    numbers = " ".join(map(str, range(200)))
    query = f"SELECT * {{ VALUES ?a {{ {numbers} }} VALUES ?b {{ {numbers} }} }}"
    assert len(set(cli("query", query).stdout.splitlines())) == 1 + 200 * 200


def test_a_syntax_error_in_a_query_gives_its_name_and_line(cli):
    file = cli.file("broken.rq", "SELECT * {\n  ?s ?p\n}")
    for command in "query", "subscribe":
        assert "broken.rq, line 3" in cli.refusal(command, f"@{file}")


def test_text_in_a_table_stays_text(cli):
    query = f'SELECT ?v {{ BIND(CONCAT({HOSTILE}, "\\u009B") AS ?v) }}'
    assert cli("query", query).stdout.splitlines()[1] == HOSTILE[:-1] + r'\x9b"'

    screen, terminal = pty.openpty()
    process, shown = cli.start("query", query, stdout=terminal, env={"COLUMNS": "60"}), b""
    os.close(terminal)
    with open(screen, "rb", buffering=0) as output, suppress(OSError):
        while chunk := output.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert "[bold]é😀" in shown.decode()
    assert b"\x1b[31m" not in shown
    assert shown.count(b"x") == 301


def test_update_counts_its_changes_and_hints_at_graph(cli):
    cli("put", "-", stdin=cli.events([1, 2]))
    assert "GRAPH ?g" in cli("update", f"DELETE WHERE {{ ?s {cli.value} ?v }}").stderr
    said = cli("update", f"DELETE WHERE {{ GRAPH ?g {{ ?s {cli.value} ?v }} }}").stderr
    assert said == "added 0 quads, removed 2 quads\n"
