"""Systems with an old SQLite either work, or are told so at the start."""

import ast
import re
import sqlite3
from pathlib import Path

import pytest

import eventcloud
from eventcloud.peers.storage.disk import DataFolder

SINCE_3_32 = re.compile(
    r"\bRETURNING\b|ON CONFLICT\s+DO UPDATE|\bMATERIALIZED\b|\bSTRICT\b|DROP COLUMN|->>"
    r"|\b(RIGHT|FULL) (OUTER )?JOIN|DISTINCT FROM\s+\?|\bsqlite_schema\b"
    r"|\b(unixepoch|unhex|octet_length|concat_ws|substring|string_agg)\("
)


def test_no_statement_uses_syntax_that_the_oldest_supported_sqlite_lacks():
    package, found = Path(eventcloud.__file__).parent, []
    for file in (
        f for part in ("peers", "proxies", "rdf", "cli") for f in (package / part).rglob("*.py")
    ):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and SINCE_3_32.search(str(node.value)):
                found.append(f"{file.name}:{node.lineno}")
    assert found == []


def test_an_older_one_is_refused_before_anything_is_written(monkeypatch, tmp_path, dead_address):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    refusal = r"needs SQLite 3\.32 or later, and this Python uses 3\.31\.1"
    with pytest.raises(eventcloud.StorageError, match=refusal), DataFolder(tmp_path / "peer"):
        pass
    with (
        eventcloud.connect(dead_address, offline=True) as cloud,
        pytest.raises(eventcloud.StorageError, match=refusal),
    ):
        cloud.publisher("station", spool=tmp_path / "spool")
    assert list(tmp_path.iterdir()) == []
