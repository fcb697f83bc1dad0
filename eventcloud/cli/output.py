"""Results go to stdout and messages to stderr, as UTF-8 whatever the locale.

Nothing is buffered, so a write that returned has left the process, and a thread that is stuck on a
full pipe holds no lock that would keep the process from exiting.
"""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress

from eventcloud.errors import Error
from eventcloud.rdf.pacing import batched_by_size
from eventcloud.wording import counted as counted

STDOUT, STDERR = 1, 2
_CHUNK_CHARACTERS = 1 << 16
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def write(text: str) -> None:
    """Writes to stdout."""
    try:
        _write_all(STDOUT, text)
    except BrokenPipeError:
        raise  # the reader has had enough, and click ends the command without a word
    except OSError as error:
        raise Error(f"cannot write the output: {error.strerror}") from None


def write_lines(lines: Iterable[str]) -> None:
    write("".join(f"{line}\n" for line in lines))


def write_pieces(pieces: Iterable[str]) -> None:
    """Writes many small texts to stdout, in chunks."""
    for chunk in batched_by_size(pieces, len, _CHUNK_CHARACTERS):
        write("".join(chunk))


def write_json(value: object, *, indent: int | None = None) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    # Left as they are, these would end the line for readers such as Python's `splitlines`.
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    write(f"{text}\n")


def write_facts(facts: dict[str, object], as_json: bool) -> None:
    """Prints names and their values, as JSON or as one line each."""
    if as_json:
        write_json(facts)
        return
    for name, value in facts.items():
        write(f"{name:<8} {printable(str('-' if value is None else value))}\n")


def say(message: str) -> None:
    """Writes a message to stderr. A failure to do so is ignored."""
    with suppress(OSError):
        _write_all(STDERR, "".join(f"{printable(line)}\n" for line in message.split("\n")))


def printable(text: str) -> str:
    """The text with whatever a terminal would act on spelled out as an escape."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def _write_all(descriptor: int, text: str) -> None:
    data = memoryview(text.encode(errors="backslashreplace"))
    while data:
        data = data[os.write(descriptor, data) :]
