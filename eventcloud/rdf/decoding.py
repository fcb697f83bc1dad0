"""Turns the bytes of a user's file, pipe or message into text, a chunk at a time.

Gzip is unpacked. The text is UTF-8, unless it opens as UTF-16 or UTF-32 does, or with an XML
declaration that names its encoding. Latin-1 is never guessed, since a wrong guess would store wrong
text without a word. Every step passes on what it has before it asks for more input, so that events
on a pipe are published as they arrive.
"""

import codecs
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import IO, AnyStr

from eventcloud.errors import LimitError
from eventcloud.rdf.faults import Cursor, Fault, unsupported

CHUNK_SIZE = 64 * 1024

GZIP = b"\x1f\x8b"
_OTHER_BINARIES = {
    b"PK\x03\x04": "a zip archive or an office document",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zX": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"%PDF": "a PDF file",
}
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""")


def chunks_of_stream(stream: IO[bytes]) -> Iterator[bytes]:
    read = getattr(stream, "read1", stream.read)  # read1 does not wait for a full chunk
    while chunk := read(CHUNK_SIZE):
        yield chunk


def chunks_of_file(path: str | os.PathLike[str]) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from chunks_of_stream(file)


def chunks_of(data: AnyStr) -> Iterator[AnyStr]:
    return (data[start : start + CHUNK_SIZE] for start in range(0, len(data), CHUNK_SIZE))


def peek(
    chunks: Iterator[AnyStr], head: AnyStr, enough: Callable[[AnyStr], object]
) -> tuple[AnyStr, Iterator[AnyStr]]:
    """Looks ahead: adds chunks to `head` until it is `enough`. Returns it, and all the chunks."""
    for chunk in chunks:
        head += chunk
        if enough(head) or len(head) >= CHUNK_SIZE:
            break
    return head, chain([head], chunks)


def text_of_bytes(
    chunks: Iterator[bytes], encoding: str | None = None, kind_read: str = "RDF"
) -> Iterator[str]:
    """The text, in chunks. `kind_read` names what was expected, if this is a zip file, say."""
    head, chunks = peek(chunks, b"", _shows_encoding)
    if head.startswith(GZIP):
        head, chunks = peek(_gunzip(chunks), b"", _shows_encoding)
    if kind := _OTHER_BINARIES.get(head[:4]):
        raise unsupported(f"this is {kind}; {kind_read} is read as plain text or gzip")
    encoding = encoding or _declared_by_xml(head) or json.detect_encoding(head).upper()
    return _without_bom(_decode(chunks, encoding.removesuffix("-SIG")))


def text_of_string(text: str) -> Iterator[str]:
    """The same for text that is a string already. The round trip locates lone surrogates."""
    encoded = (chunk.encode(errors="surrogatepass") for chunk in chunks_of(text))
    return _without_bom(_decode(encoded, "UTF-8"))


def whole_text(
    chunks: Iterable[bytes], most_characters: int, limit_name: str, encoding: str | None = None
) -> str:
    """All the text of a small document, such as a query or a template. It stops at the limit."""
    text = io.StringIO(newline="")
    for piece in text_of_bytes(iter(chunks), encoding):
        text.write(piece)
        if text.tell() > most_characters:
            raise Fault(f"it is past the {limit_name} limit", LimitError)
    return text.getvalue()


def head_of_file(path: str | os.PathLike[str], size_bytes: int) -> str:
    """The start of a token or password file, which an editor may have saved as UTF-16."""
    with open(path, "rb") as stream:
        head = stream.read(size_bytes)
    return head.decode(json.detect_encoding(head), "replace")


def _shows_encoding(head: bytes) -> bool:
    return len(head) >= 5 and (not head.startswith(b"<?xml") or b">" in head)


def _declared_by_xml(head: bytes) -> str | None:
    """An encoding other than Unicode's. Those show in the bytes, whatever is declared."""
    if not (declaration := _XML_ENCODING.match(head)):
        return None
    try:
        b"<".decode(declared := declaration[1].decode(), "ignore")
    except (LookupError, UnicodeError):
        raise unsupported(f"the encoding {declared} is unknown; save the file as UTF-8") from None
    return declared


def _gunzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Unpacks each chunk as it comes. `gzip.GzipFile` would wait for more between two members."""
    member = zlib.decompressobj(wbits=31)
    try:
        for chunk in chunks:
            while chunk := chunk.lstrip(b"\0") if member.eof else chunk:
                if member.eof:  # `cat a.gz b.gz` is one file
                    member = zlib.decompressobj(wbits=31)
                while not member.eof and (data := member.decompress(chunk, CHUNK_SIZE)):
                    yield data
                    chunk = member.unconsumed_tail
                chunk = member.unused_data
    except zlib.error as error:
        raise Fault(f"the gzip data is damaged ({str(error).rpartition(': ')[2]})") from None
    if not member.eof:
        raise Fault("the gzip data ends too early: the file is truncated")


def _decode(chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    """Yields all the text before a bad byte, and then raises a `Fault` with its line and column."""
    decoder, cursor, chunk = codecs.getincrementaldecoder(encoding)(), Cursor(), b""
    try:
        for chunk in chunks:
            text = decoder.decode(chunk)
            cursor.advance(text)
            yield text
        decoder.decode(chunk := b"", final=True)
    except UnicodeDecodeError as error:
        yield (valid := decoder.decode(chunk[: error.start - len(error.object)]))
        raise cursor.place(Fault(_why_undecodable(error, encoding)), after=valid) from None


def _why_undecodable(error: UnicodeDecodeError, encoding: str) -> str:
    faulty = error.object[error.start :]
    if b"\0" in error.object and encoding == "UTF-8":
        return "this is binary data, not RDF text"
    if error.reason in ("unexpected end of data", "truncated data"):
        return f"the text ends inside a character: it is truncated, or is not {encoding}"
    if re.match(rb"\xed[\xa0-\xbf][\x80-\xbf]", faulty):
        return "a lone surrogate is not a character"
    return (
        f"byte 0x{faulty[0]:02X} is not valid {encoding}; "
        "if the file is Latin-1 or Windows-1252, save it as UTF-8"
    )


def _without_bom(chunks: Iterator[str]) -> Iterator[str]:
    yield next(filter(None, chunks), "").lstrip("\ufeff")
    yield from chunks
