"""The template of a CONSTRUCT subscription. Mailboxes keep solutions, and whoever reads fills it.

A blank node's label follows from the mailbox, the offset and the solution's place. So it is fresh
for each solution, and the same for every reader and in the derived event.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b

from eventcloud.limits import ACCEPTED_BEFORE
from eventcloud.rdf.terms import Term, Triple, is_blank, is_iri, is_literal
from eventcloud.sparql.expressions.analysis import is_variable
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.steps import Row


class ConstructTemplate:
    """Turns a subscription's solutions into triples. `columns` name a solution's terms."""

    def __init__(self, patterns: list[Triple], columns: Sequence[str]) -> None:
        self._patterns = patterns
        self._columns = [f"?{name}" for name in columns]
        items = list(dict.fromkeys(item for pattern in patterns for item in pattern))
        self._blanks = list(filter(is_blank, items))
        self._constants = {item: item for item in items if not is_variable(item)}

    def productive(self, rows: list[Row]) -> list[Row]:
        """The rows that give at least one valid triple."""
        return [row for row in rows if any(self._fill(row, ""))]

    def triples(self, rows: Iterable[Row], mailbox: str, offset: int) -> Iterator[Triple]:
        """The triples of the notification at this offset. They may repeat."""
        scope = scope_of(mailbox, offset)
        for place, row in enumerate(rows):
            yield from self._fill(row, f"{scope}s{place}")

    def _fill(self, row: Row, scope: str) -> Iterator[Triple]:
        terms: dict[str, Term | None] = dict(zip(self._columns, row, strict=False))
        terms |= self._constants
        terms |= {blank: f"_:{scope}n{rank}" for rank, blank in enumerate(self._blanks)}
        for pattern in self._patterns:
            s, p, o = map(terms.get, pattern)
            if s and p and o and not is_literal(s) and is_iri(p):
                yield s, p, o


def may_construct(text: str) -> bool:
    """A quick test that is true for every CONSTRUCT, and spares most others a second parsing."""
    return "construct" in text.lower() or "\\u" in text.lower()


def template_of(text: str, columns: tuple[str, ...]) -> ConstructTemplate | None:
    """The template of a query that has been planned with these columns.

    None unless it is a CONSTRUCT.
    """
    return _template_of(text, columns) if may_construct(text) else None


@lru_cache(maxsize=8)
def _template_of(text: str, columns: tuple[str, ...]) -> ConstructTemplate | None:
    query = parse_query(text, name="subscription", limits=ACCEPTED_BEFORE)
    patterns = [quad[:3] for quad in query.template]
    return ConstructTemplate(patterns, columns) if query.form == "construct" else None


def scope_of(mailbox: str, offset: int) -> str:
    """Names one notification among all of the cloud's, in letters and digits."""
    return f"{blake2b(mailbox.encode(), digest_size=8).hexdigest()}o{offset}"
