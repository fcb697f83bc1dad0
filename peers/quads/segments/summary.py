"""A segment's entry in its replica's catalogue."""

from msgspec import Struct


class Summary(Struct, frozen=True, array_like=True):
    """What is known about a segment without reading any of its parts."""

    rows: int
    removals: int
    changes: int
    terms: int
    first_iri: int
    first_blank: int
    """Codes. Literals come before the first of these, and after the default graph's name."""
    text_bytes: int
    has_repeats: bool
    """Whether any triple has several records."""
    latest_time: int
    """Of its commits."""

    @property
    def estimated_bytes(self) -> int:
        """Of all its parts, compressed. A term's hash and code take about ten."""
        return 2 * self.rows + 10 * self.terms + self.text_bytes // 8
