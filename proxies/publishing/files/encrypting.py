"""Encrypts the literals of chosen properties in events, so that peers cannot read them."""

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from eventcloud.errors import InputError
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.terms import Quad, Term, is_literal

if TYPE_CHECKING:
    from eventcloud.proxies.signing.keys import Keys


class Encryptor:
    """Encrypts the values of `properties`, so that only holders of the `readers` keys see them."""

    def __init__(self, properties: Collection[Term], readers: "Keys") -> None:
        from eventcloud.proxies.signing.encryption import encrypted
        from eventcloud.proxies.signing.keys import reader_keys

        if not (properties and readers):
            raise InputError("`encrypt` and the readers' keys need each other")
        self.properties = properties
        self.unseen = dict.fromkeys(properties)
        """The properties that no event has had so far, and so may be misspelt."""
        self._encrypted = partial(encrypted, readers=reader_keys(readers))

    def check(self, event: list[Quad]) -> None:
        """Raises if a value that is to be encrypted is not a literal."""
        for _, p, o, _ in event:
            if p in self.properties:
                self.unseen.pop(p, None)
                if not is_literal(o):
                    raise InputError(f"only a literal can be encrypted, and {p} has {excerpt(o)}")

    def encrypt(self, event: list[Quad]) -> list[Quad]:
        secret = self.properties
        return [(s, p, self._encrypted(o) if p in secret else o, g) for s, p, o, g in event]
