"""Maps a broker's topics to source names, and back. A NATS subject counts as a topic here.

A name stays as it is wherever the other side allows it. What that side forbids is percent-encoded.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b

from eventcloud.errors import InputError
from eventcloud.rdf.faults import excerpt
from eventcloud.wire.messages.fields import UNNAMED

_LONGEST_SOURCE = 256
_LONGEST_TOPIC_BYTES = 3000  # NATS hangs up on a line of over 4 KiB
_MOST_WILD_LEVELS = 8
_LEVEL = "[1-9][0-9]?"
_FIELD = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True)
class TopicSyntax:
    """A broker's separator and wildcards, and what follows from them. See `MQTT` and `NATS`."""

    separator: str
    any_level: str
    any_rest: str
    forbidden: str
    """The characters that a level cannot hold, beside the wildcards."""
    allows_empty_levels: bool

    def check_filter(self, pattern: str, source_template: str | None = None) -> None:
        """Also refuses a template of sources with a level that no matching topic can have."""
        levels = self._levels_of(pattern)
        if levels[-1] == self.any_rest:
            levels.pop()
        else:
            for field in _FIELD.findall(source_template or ""):
                if re.fullmatch(_LEVEL, field) and int(field) > len(levels):
                    raise InputError(
                        f"--source has {{{field}}}, but the last level of '{excerpt(pattern)}' is "
                        f"{{{len(levels)}}}"
                    )
        if not all(level == self.any_level or self._is_plain(level) for level in levels):
            raise InputError(
                f"'{excerpt(pattern)}' is not a filter: {self.any_level} stands for one whole "
                f"level, and {self.any_rest} for all that follow"
            )

    def matches(self, pattern: str, topic: str) -> bool:
        wanted, levels = self._levels_of(pattern), topic.split(self.separator)
        if wanted[-1] == self.any_rest:
            wanted[-1:] = [] if self.allows_empty_levels else [self.any_level]
            levels = levels[: len(wanted)]
        return len(wanted) == len(levels) and all(
            each in (self.any_level, level) for each, level in zip(wanted, levels, strict=True)
        )

    def filters_for(self, topic: str) -> set[str]:
        """The filters that match a topic, with wildcards in its first few levels only."""
        levels, starts, found = topic.split(self.separator), [list[str]()], set[str]()
        for depth, level in enumerate(levels):
            found |= {self.separator.join([*start, self.any_rest]) for start in starts}
            choices = (level, self.any_level) if depth < _MOST_WILD_LEVELS else (level,)
            starts = [[*start, each] for start in starts for each in choices]
            if depth > 2 * _MOST_WILD_LEVELS:
                return found
        ends = list[str](), [self.any_rest]
        return found | {self.separator.join(start + end) for start in starts for end in ends}

    def source_namer(self, template: str) -> Callable[[str], str]:
        """Makes the function from topic to source. The template has `{topic}`, or `{1}`, `{2}`…"""
        if not template or not all(
            re.fullmatch(f"topic|{_LEVEL}", field) for field in _FIELD.findall(template)
        ):
            raise InputError("--source takes a name, with {topic} or {1}, {2}… for its levels")

        def source_of(topic: str) -> str:
            levels = topic.split(self.separator)
            fields = {str(place): level for place, level in enumerate(levels, 1)} | {"topic": topic}
            return _as_source(_FIELD.sub(lambda found: fields.get(found[1], ""), template) or topic)

        return source_of

    def topic_namer(self, template: str) -> Callable[[str], str]:
        """Makes the function from source to topic. The template may have `{source}`."""
        sample = template.replace("{source}", "s")
        if _FIELD.search(sample) or not all(map(self._is_plain, sample.split(self.separator))):
            raise InputError(
                f"cannot publish to '{excerpt(template)}': give a topic without wildcards, in "
                "which {source} may stand for each event's source"
            )

        def topic_of(source: str) -> str:
            levels = [self._as_level(level) for level in source.split(self.separator)]
            name = re.sub(r"^\$", "%24", self.separator.join(levels))  # the broker's own topics
            if len(name.encode()) > _LONGEST_TOPIC_BYTES:
                name = _digest(name)
            return template.replace("{source}", name)

        return topic_of

    def _levels_of(self, pattern: str) -> list[str]:
        if self is MQTT:  # a shared subscription's filter follows its group
            pattern = re.sub(r"^\$(share/[^/+#]+|queue)/", "", pattern)
        return pattern.split(self.separator)

    def _is_plain(self, level: str) -> bool:
        return self._as_level(level) == level

    def _as_level(self, text: str) -> str:
        if not text and not self.allows_empty_levels:
            return "%"
        return _escaped(text, self.any_level + self.any_rest + self.forbidden)


MQTT = TopicSyntax("/", "+", "#", forbidden="", allows_empty_levels=True)
NATS = TopicSyntax(".", "*", ">", forbidden=" ", allows_empty_levels=False)
SYNTAXES = {"mqtt": MQTT, "nats": NATS}


def _as_source(text: str) -> str:
    name = _escaped(text[:1], UNNAMED) + _escaped(text[1:], "")
    if len(name) <= _LONGEST_SOURCE:
        return name
    ending = f"…{_digest(name)}"
    return name[: _LONGEST_SOURCE - len(ending)] + ending


def _escaped(text: str, forbidden: str) -> str:
    return "".join(
        character
        if character.isprintable() and character not in forbidden
        else "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogatepass"))
        for character in text
    )


def _digest(name: str) -> str:
    return blake2b(name.encode(), digest_size=8).hexdigest()
