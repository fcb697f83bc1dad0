"""Dead letters: what a bridge could not forward, described in RDF in a graph of its own.

One bad message must neither stop a bridge nor vanish, so the reason and the payload are stored.
"""

from base64 import b64encode
from hashlib import sha256

from eventcloud.proxies.bridges.adapter import Event, Origin, Unreadable
from eventcloud.rdf.terms import RDF_TYPE, XSD, iri, literal

DEAD_LETTERS = iri("urn:eventcloud:dead-letters")
SOURCE_PREFIX = "dead-letters/"
_PAYLOAD_BYTES = 16 * 1024
_TEXT_CHARACTERS = 2000


def dead_letter(failed: Unreadable, bridge: str) -> Event:
    """The event that records a failure.

    Its IRI follows from the origin, so a repeat adds nothing.
    """
    origin, payload = failed.origin, failed.payload[:_PAYLOAD_BYTES]
    facts = {
        "reason": _text(failed.reason),
        "bridge": _text(bridge),
        "cloud": _text(origin.cloud),
        "source": _text(origin.source),
        "sequence": literal(str(origin.sequence), f"{XSD}integer"),
    }
    if failed.topic:
        facts["topic"] = _text(failed.topic)
    if payload:
        facts["size"] = literal(str(len(failed.payload)), f"{XSD}integer")
        try:
            facts["payload"] = literal(payload.decode())
        except UnicodeDecodeError:
            facts["payload"] = literal(b64encode(payload).decode(), f"{XSD}base64Binary")
    letter = iri(f"urn:eventcloud:dead-letter:{sha256(ascii(origin).encode()).hexdigest()[:32]}")
    pairs = [(RDF_TYPE, iri("urn:eventcloud:DeadLetter"))]
    pairs += [(iri(f"urn:eventcloud:{name}"), term) for name, term in facts.items()]
    source = f"{SOURCE_PREFIX}{ascii(origin.source)[1:-1][:900]}"
    quads = [(letter, predicate, term, DEAD_LETTERS) for predicate, term in pairs]
    return Event(Origin(origin.cloud, source, origin.sequence, origin.stamp), quads)


def _text(text: str) -> str:
    return literal(text[:_TEXT_CHARACTERS].encode(errors="replace").decode())
