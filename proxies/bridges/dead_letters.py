"""A bridge's dead letters, with all that a retry needs to read the message again."""

import json
from collections.abc import Mapping
from typing import Any

from eventcloud.limits import MIB, Limits
from eventcloud.proxies.bridges.adapter import Event, Origin, Unreadable
from eventcloud.wire.messages.dead_letters import (
    DEAD_LETTERS,
    SOURCE_PREFIX,
    Fact,
    letter_named,
    letter_triples,
)
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.forwarding import digest_of

_PAYLOAD_BYTES = MIB
_WIDEST_ESCAPE = 6
_TEXT_CHARACTERS = 2000
_OF_REJECTED = f"{UNNAMED}messages"
"""Brings the messages of publications that a shape has rejected, which are counted already."""


def dead_letter(
    failed: Unreadable, bridge: str, options: Mapping[str, Any], limits: Limits, now_ms: int
) -> Event:
    """The event that records a failure, or adds the message to the letter that a peer has made."""
    origin, message = failed.origin, failed.message
    facts: dict[str, Fact] = {"bridge": bridge, "topic": failed.topic[:_TEXT_CHARACTERS]}
    if failed.payload:
        room = min(
            _PAYLOAD_BYTES, min(limits.term_bytes, limits.publication_bytes // 2) // _WIDEST_ESCAPE
        )
        facts |= {"size": len(failed.payload), "payload": failed.payload[:room]}
    if message:
        protocol = "nats" if message.stamp else "mqtt"
        known = {"headers": dict(message.headers), "received_ms": message.received_ms}
        reading = json.dumps(
            known | {"element": failed.element, "protocol": protocol} | _portable(options)
        )
        facts["reading"] = (
            reading if len(reading) < min(limits.term_bytes // 2, MIB // 16) else None
        )
    if failed.letter:
        triples = letter_triples(failed.letter, facts)
        stream = Origin(
            origin.cloud.partition("://")[0],
            _OF_REJECTED,
            origin.sequence,
            digest_of(failed.letter),
        )
    else:
        facts |= {"reason": failed.reason[:_TEXT_CHARACTERS], "cloud": origin.cloud}
        facts |= {"source": origin.source, "sequence": origin.sequence}
        triples = letter_triples(
            letter_named(origin), facts, message.received_ms if message else now_ms
        )
        stream = Origin(
            origin.cloud, SOURCE_PREFIX + origin.source[:900], origin.sequence, origin.stamp
        )
    return Event(stream, [(*triple, DEAD_LETTERS) for triple in triples])


def _portable(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options for reading that another process can use. `lacks` names those that were files."""
    kept = {name: options[name] for name in ("format", "base", "lift") if options.get(name)}
    if isinstance(template := options.get("template"), str) and "{" not in template:
        kept["template"] = template
    lacking = [
        n for n in ("template", "json_context", "context") if options.get(n) and n not in kept
    ]
    return {"options": kept, "lacks": lacking}
