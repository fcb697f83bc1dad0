"""What `publish --encrypt` does to events."""

from functools import partial

from eventcloud.cli.output import say
from eventcloud.errors import InputError
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.terms import Quad, Term, is_literal


class Hider:
    """Encrypts the literals of some properties."""

    def __init__(self, properties: tuple[Term, ...], reader_files: tuple[str, ...]) -> None:
        from eventcloud.proxies.signing.encryption import encrypted
        from eventcloud.proxies.signing.keys import reader_keys

        self._encrypted = partial(encrypted, readers=reader_keys(reader_files))
        self._properties = properties
        self._met: set[Term] = set()

    def checked(self, event: list[Quad]) -> list[Quad]:
        for _, p, o, _ in event:
            if p in self._properties:
                self._met.add(p)
                if not is_literal(o):
                    raise InputError(f"only a literal can be encrypted, and {p} has {excerpt(o)}")
        return event

    def hidden(self, event: list[Quad]) -> list[Quad]:
        return [
            (s, p, self._encrypted(o) if p in self._properties else o, g) for s, p, o, g in event
        ]

    def warn_of_unmet(self) -> None:
        for each in self._properties:
            if each not in self._met:
                say(f"warning: no event has {each}, so --encrypt hid nothing of it")
