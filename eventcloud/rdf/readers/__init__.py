"""A reader for each RDF format, and what they share. `rdf.reading` chooses among them."""

from typing import NamedTuple

from eventcloud.limits import Limits


class ReaderOptions(NamedTuple):
    """What every reader is given beside the text. `rdf.reading.Document` says what they mean."""

    base: str | None
    limits: Limits
    encode_iris: bool = False
