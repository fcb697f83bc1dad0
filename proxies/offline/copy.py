"""A mirror's triples on the local disk. Nothing here uses the network.

Each row says whether the cloud is `known` to hold the triple, and what `change` to it has yet to be
sent: 1 to add it, -1 to remove it. To be sent, changes are moved into a spool in the same file, so
each is sent once. What a sync fetches waits in `incoming` and is applied in one transaction, so a
crash leaves the copy at one version of the space or the next.
"""

from collections.abc import Iterable, Iterator

from eventcloud.errors import InputError
from eventcloud.limits import MIB
from eventcloud.proxies.offline import spool
from eventcloud.proxies.offline.folder import Access, FolderPath, LocalDatabase
from eventcloud.proxies.publishing.source import Publication
from eventcloud.proxies.spaces.core import check_space
from eventcloud.rdf.batch import changes_of
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.terms import Pattern, Quad, Term, Triple
from eventcloud.rdf.writing import nquads_size

_SCHEMA = f"""
    {spool.SCHEMA};
    CREATE TABLE space (graph TEXT NOT NULL, version INTEGER NOT NULL);
    CREATE TABLE triples (s TEXT, p TEXT, o TEXT, known INTEGER, change INTEGER, UNIQUE (s, p, o));
    CREATE INDEX by_s ON triples (s);
    CREATE INDEX by_p ON triples (p);
    CREATE INDEX by_o ON triples (o);
    CREATE INDEX changed ON triples (change) WHERE change != 0;
    CREATE TABLE incoming (s TEXT, p TEXT, o TEXT, held INTEGER, PRIMARY KEY (s, p, o))
        WITHOUT ROWID
"""
_CHANGED = "triples INDEXED BY changed WHERE change != 0"
_PAGE_TRIPLES = 1000
_PUBLICATION_BYTES = MIB // 2


class LocalCopy:
    """The triples of one space as last fetched, with the local changes on top."""

    def __init__(self, path: FolderPath, graph: Term | None, access: Access = "create") -> None:
        """Without a `graph`, the folder must hold a mirror already."""
        if graph is not None:
            check_space(graph)
        elif access == "create":
            access = "change"
        self.folder = LocalDatabase(path, "mirror", _SCHEMA, access)
        self.spool = spool.Spool(self.folder)
        try:
            with self.folder.transaction() as db:
                if not (row := db.execute("SELECT graph, version FROM space").fetchone()):
                    if graph is None:
                        raise InputError(f"{self.folder.name} is of no space yet; name one")
                    db.execute("INSERT INTO space VALUES (?, ?)", row := (graph, 0))
            if graph not in (None, row[0]):
                raise InputError(f"{self.folder.name} is of space {row[0]}, not {graph}")
        except BaseException:
            self.folder.close()
            raise
        self.graph: Term = row[0]
        self.version: int = row[1]
        """Of the graph, as last fetched."""

    def close(self) -> None:
        self.folder.close()

    def first(self, pattern: Pattern) -> Triple | None:
        """One triple that matches, or None."""
        return next(iter(self._page(pattern, 0, 1)[0]), None)

    def pages(self, pattern: Pattern) -> Iterator[list[Triple]]:
        """The triples that match. Each page is its own transaction, unless the caller has one."""
        triples, after = self._page(pattern, 0)
        yield triples
        while after:
            triples, after = self._page(pattern, after)
            yield triples

    def status(self) -> dict[str, object]:
        """What `eventcloud mirror status --json` prints."""
        facts = {"space": self.graph[1:-1], "cloud": self.spool.state.cloud or None}
        return {**facts, "version": self.version, "unsent": self.unsent()}

    def _page(
        self, pattern: Pattern, after: int, most: int = _PAGE_TRIPLES
    ) -> tuple[list[Triple], int]:
        """Some triples, and where the next page starts; 0 if there is none."""
        table, test, values = _matching(pattern)
        sql = f"SELECT rowid, s, p, o FROM {table} WHERE {test} AND rowid > ? ORDER BY 1 LIMIT ?"
        with self.folder.transaction() as db:
            rows = db.execute(sql, (*values, after, most)).fetchall()
        return [row[1:] for row in rows], rows[-1][0] if len(rows) == most else 0

    def count(self, pattern: Pattern) -> int:
        table, test, values = _matching(pattern)
        with self.folder.transaction() as db:
            return int(
                db.execute(f"SELECT count(*) FROM {table} WHERE {test}", values).fetchone()[0]
            )

    def unsent(self) -> int:
        """How many added or removed triples the cloud has yet to acknowledge."""
        with self.folder.transaction() as db:
            (unspooled,) = db.execute(f"SELECT count(*) FROM {_CHANGED}").fetchone()
            spooled = sum(change.size for each in self.spool.waiting() for change in each.changes)
            return int(unspooled) + spooled

    def write(self, quads: Iterable[Quad]) -> int:
        """Adds the triples, all or none, and returns how many."""
        sql = """INSERT INTO triples VALUES (?, ?, ?, 0, 1)
            ON CONFLICT (s, p, o) DO UPDATE SET change = 1"""
        total = 0
        with self.folder.transaction(synced=True) as db:
            for run in batched(quads, _PAGE_TRIPLES):
                db.executemany(sql, [quad[:3] for quad in run])
                total += len(run)
        return total

    def remove(self, pattern: Pattern) -> int:
        """Removes the triples that match, and returns how many. Unsent ones are forgotten."""
        table, test, values = _matching(pattern)
        with self.folder.transaction(synced=True) as db:
            forgotten = db.execute(f"DELETE FROM {table} WHERE {test} AND NOT known", values)
            marked = db.execute(f"UPDATE {table} SET change = -1 WHERE {test}", values)
            return forgotten.rowcount + marked.rowcount

    def spool_changes(self, publication_bytes: int) -> bool:
        """Moves some changes into the spool, as one publication. Returns whether there were any."""
        added, removed, size_bytes = dict[int, Quad](), dict[int, Quad](), 0
        enough_bytes = min(_PUBLICATION_BYTES, publication_bytes // 2)
        with self.spool.transaction() as db:
            rows = db.execute(f"SELECT rowid, change, s, p, o FROM {_CHANGED}")
            for row, change, s, p, o in rows:
                quad = (added if change > 0 else removed)[row] = s, p, o, self.graph
                if (size_bytes := size_bytes + nquads_size([quad])) >= enough_bytes:
                    break
            rows.close()
            if not size_bytes:
                return False
            db.executemany("UPDATE triples SET known = 1, change = 0 WHERE rowid = ?", zip(added))
            db.executemany("DELETE FROM triples WHERE rowid = ?", zip(removed))
            changes = changes_of(added.values(), removed.values())
            self.spool.add(Publication(changes, size_bytes))
            return True

    def begin_fetch(self) -> None:
        with self.folder.transaction() as db:
            db.execute("DELETE FROM incoming")

    def stage(self, quads: list[Quad], *, held: bool) -> None:
        """Keeps fetched triples for `apply`, as ones that the space now holds, or has lost."""
        with self.folder.transaction() as db:
            rows = [(*quad[:3], held) for quad in quads]
            db.executemany("REPLACE INTO incoming VALUES (?, ?, ?, ?)", rows)

    def apply(self, version: int, *, is_whole: bool) -> int:
        """Applies what was staged, and returns how many triples came or went.

        If `is_whole`, all the space's triples were staged. Unsent changes stay on top.
        """
        staged = "(s, p, o) IN (SELECT s, p, o FROM incoming WHERE held = {})"
        gone = f"NOT {staged.format(1)}" if is_whole else staged.format(0)
        with self.folder.transaction(synced=True) as db:
            changed = db.execute(f"DELETE FROM triples WHERE {gone} AND change <= 0").rowcount
            db.execute(f"UPDATE triples SET known = 0 WHERE {gone}")
            changed += db.execute(
                """INSERT INTO triples SELECT s, p, o, 1, 0 FROM incoming WHERE held
                ON CONFLICT (s, p, o) DO UPDATE SET known = 1 WHERE NOT known"""
            ).rowcount
            db.execute("DELETE FROM incoming")
            db.execute("UPDATE space SET version = ?", [version])
        self.version = version
        return changed

    def reset(self) -> int:
        """Forgets every triple and the cloud. Returns how many unsent changes it dropped."""
        with self.spool.transaction(synced=True) as db:
            unsent = self.unsent()
            for table in "triples", "publications", "state":
                db.execute(f"DELETE FROM {table}")
            db.execute("UPDATE space SET version = 0")
        self.spool.load()
        self.version = 0
        return unsent


def _matching(pattern: Pattern) -> tuple[str, str, list[Term]]:
    """The table with the index to use, a test of its rows, and the test's values."""
    bound = {name: term for name, term in zip("spo", pattern, strict=False) if term is not None}
    best = next((name for name in "sop" if name in bound and len(bound) < len("spo")), None)
    test = " AND ".join([*(f"{name} = ?" for name in bound), "change >= 0"])
    return f"triples INDEXED BY by_{best}" if best else "triples", test, list(bound.values())
