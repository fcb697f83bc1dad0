"""The options of publishing files, which Python and the command line share."""

from collections.abc import Callable
from dataclasses import dataclass

from eventcloud.errors import InputError
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.proxies.publishing.files.encrypting import Encryptor
from eventcloud.proxies.publishing.files.reader import FileReader
from eventcloud.proxies.publishing.files.resume import FilePosition, digest
from eventcloud.rdf.terms import Quad, Term
from eventcloud.rdf.writing import nquads


@dataclass(frozen=True)
class FileOptions:
    """How files become events, and how those are sent."""

    file_reader: FileReader
    split_on: Term | None = None
    """A class. Each of its instances is an event, with the nodes that belong to it."""
    graph: Term | None = None
    """The graph of the event that the triples outside named graphs make."""
    time_property: Term | None = None
    """If it is set, each file's events are sorted by its value, and the files are merged."""
    speed: float | None = None
    """Events are sent as far apart as their times, divided by this."""
    resume: bool = False
    encryptor: Encryptor | None = None
    convert: Callable[[list[Quad]], list[Quad]] | None = None
    """Converts an event from the publisher's context into the cloud's."""
    limits: Limits = DEFAULT_LIMITS
    replace: bool = False
    """Whether each event takes the place of all that its graph held."""

    def __post_init__(self) -> None:
        if self.speed is not None and not self.speed > 0:
            raise InputError("`speed` must be a number above zero")
        if self.speed and not self.time_property:
            raise InputError("`speed` needs `time_property`, which tells the events' times")
        if self.file_reader.template and self.split_on:
            raise InputError("`split_on` is for RDF; `template` reads tables and JSON")
        if self.encryptor and (self.convert or self.file_reader.declared):
            raise InputError("`encrypt` cannot hide the originals that a declared context keeps")

    def running_digest(self, earlier: str, quads: list[Quad]) -> str:
        """The digest of some quads and of all before them.

        Literals that will be encrypted are left out: peers store the digest, and could test
        guesses against it. `keyed_digest` covers them.
        """
        if self.encryptor:
            secret = self.encryptor.properties
            quads = [(s, p, '""' if p in secret else o, g) for s, p, o, g in quads]
        return digest(earlier + nquads(quads))

    def keyed_digest(self, position: FilePosition, quads: list[Quad]) -> str:
        """The position's `keyed_digest` once these quads have been sent too."""
        if not self.encryptor:
            return ""
        return self.encryptor.running_digest(position.blank_scope, position.keyed_digest, quads)

    def digest_after(self, position: FilePosition, quads: list[Quad]) -> str:
        """The position's whole `digest` once these quads have been sent too."""
        plain = self.running_digest(position.plain_digest, quads)
        return plain + self.keyed_digest(position, quads)

    def prepared(self, file_name: str, event: list[Quad]) -> list[Quad]:
        """The event converted, or checked to be fit for encrypting. An error names the file."""
        try:
            if self.encryptor:
                self.encryptor.check(event)
            return self.convert(event) if self.convert else event
        except InputError as error:
            raise type(error)(f"{file_name}: {error}") from None
