"""From bytes to text: gzip, byte order marks and encodings.

Every stage passes on what it has before it asks for more, so a live stream is never held up. An
encoding is taken from evidence (a mark, the zeros of UTF-16, an XML declaration) and is otherwise
UTF-8. Latin-1 is never guessed, as a wrong guess would store wrong text in silence.
"""

import codecs
import os
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, AnyStr

from eventcloud.errors import InputError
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
_WIDE_ENCODINGS = {
    rb"\xff\xfe\0\0|[^\0]\0\0\0": "UTF-32-LE",
    rb"\0\0\xfe\xff|\0\0\0[^\0]": "UTF-32-BE",
    rb"\xff\xfe|[^\0]\0[^\0]\0": "UTF-16-LE",
    rb"\xfe\xff|\0[^\0]\0[^\0]": "UTF-16-BE",
}
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


def chunks_of_stream(stream: IO[bytes]) -> Iterator[bytes]:
    read = getattr(stream, "read1", stream.read)  # read1 does not wait for a full chunk
    while chunk := read(CHUNK_SIZE):
        yield chunk


def chunks_of(data: AnyStr) -> Iterator[AnyStr]:
    return (data[start : start + CHUNK_SIZE] for start in range(0, len(data), CHUNK_SIZE))


def peek(
    chunks: Iterator[AnyStr], head: AnyStr, enough: Callable[[AnyStr], object]
) -> tuple[AnyStr, Iterator[AnyStr]]:
    """Extends `head` until it is enough. Gives it, and all the chunks again."""
    for chunk in chunks:
        head += chunk
        if enough(head) or len(head) >= CHUNK_SIZE:
            break
    return head, chain([head], chunks)


def text_of_bytes(chunks: Iterator[bytes]) -> Iterator[str]:
    return decoded(*unpacked(chunks))


def unpacked(chunks: Iterator[bytes], kind_read: str = "RDF") -> tuple[Iterator[bytes], str]:
    """The bytes without their compression, and the encoding that they show."""
    head, chunks = peek(chunks, b"", _shows_encoding)
    if head.startswith(GZIP):
        head, chunks = peek(_gunzip(chunks), b"", _shows_encoding)
    if kind := _OTHER_BINARIES.get(head[:4]):
        raise unsupported(f"this is {kind}; {kind_read} is read as plain text or gzip")
    return chunks, _encoding(head)


def decoded(chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    return _without_mark(_decode(chunks, encoding))


def head_of_file(path: str | os.PathLike[str], size_bytes: int) -> str:
    """For a token or a password, which an editor may have saved with a mark, or as UTF-16."""
    with open(path, "rb") as stream:
        head = stream.read(size_bytes)
    return head.decode(_encoding(head), "replace").removeprefix("\ufeff")


def text_of_string(text: str) -> Iterator[str]:
    # The round trip finds lone surrogates, and where they are.
    encoded = (chunk.encode(errors="surrogatepass") for chunk in chunks_of(text))
    return _without_mark(_decode(encoded, "UTF-8"))


def _shows_encoding(head: bytes) -> bool:
    return len(head) >= 5 and (not head.startswith(b"<?xml") or b">" in head)


def _encoding(head: bytes) -> str:
    for opening, encoding in _WIDE_ENCODINGS.items():
        if re.match(opening, head):
            return encoding
    declaration = _XML_ENCODING.match(head)
    declared = declaration[1].decode() if declaration else "UTF-8"
    if declared.upper().startswith("UTF"):  # a wide one would have shown above, whatever it says
        return "UTF-8"
    try:
        b"<".decode(declared, "ignore")
    except (LookupError, UnicodeError):
        raise unsupported(f"the encoding {declared} is unknown; save the file as UTF-8") from None
    return declared


def _gunzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    member = zlib.decompressobj(wbits=31)
    try:
        for chunk in chunks:
            while chunk := chunk.lstrip(b"\0") if member.eof else chunk:
                if member.eof:  # `cat a.gz b.gz` is one file
                    member = zlib.decompressobj(wbits=31)
                while data := member.decompress(chunk, CHUNK_SIZE):
                    yield data
                    if member.eof:
                        break
                    chunk = member.unconsumed_tail
                chunk = member.unused_data
    except zlib.error as error:
        raise Fault(f"the gzip data is damaged ({str(error).rpartition(': ')[2]})") from None
    if not member.eof:
        raise Fault("the gzip data ends too early: the file is truncated")


def _decode(chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)()
    cursor = Cursor()
    try:
        for chunk in chunks:
            text = decoder.decode(chunk)
            cursor.advance(text)
            yield text
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        sound = error.object[: error.start].decode(encoding, "replace")
        yield sound
        raise cursor.place(Fault(_why_undecodable(error, encoding)), after=sound) from None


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


def _without_mark(chunks: Iterator[str]) -> Iterator[str]:
    yield next(filter(None, chunks), "").lstrip("\ufeff")
    yield from chunks


def unreadable(error: OSError) -> Fault:
    if isinstance(error, IsADirectoryError):
        return Fault("this is a folder; name the RDF files in it", InputError)
    cause = error.strerror or str(error)
    return Fault(cause[:1].lower() + cause[1:], InputError)
