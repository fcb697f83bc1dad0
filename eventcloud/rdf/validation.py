"""Makes terms from text that no parser has checked, and refuses what is not valid RDF.

pyoxigraph checks IRIs and language tags, so whatever passes here can be written and read back.
"""

import pyoxigraph

from eventcloud.errors import InputError, UnsupportedError
from eventcloud.rdf import terms
from eventcloud.rdf.faults import DIRECTIONS, excerpt
from eventcloud.rdf.terms import RDF, RDF_LANG_STRING, XSD_STRING, Term

TAGGED_DATATYPES = (RDF_LANG_STRING, RDF + "dirLangString")


def checked_iri(text: str) -> Term:
    """The term for an absolute IRI. Raises `InputError` if it is not one."""
    try:
        return str(pyoxigraph.NamedNode(text))
    except ValueError as error:
        require_unicode(text)
        cause = "it is not absolute" if "No scheme" in str(error) else str(error)
        raise InputError(f"<{excerpt(text)}> is not a valid IRI: {cause}") from None


def checked_literal(lexical: str, datatype: str = XSD_STRING, language: str = "") -> Term:
    """The term for a literal. Raises `InputError` for bad text, a bad tag or a bad datatype."""
    require_unicode(lexical)
    if language:
        _require_language(language)
    elif datatype in TAGGED_DATATYPES:
        raise InputError(f"a literal of type <{datatype}> needs a language tag")
    elif datatype != XSD_STRING:
        checked_iri(datatype)
    return terms.literal(lexical, datatype, language)


def require_unicode(text: str) -> None:
    """Refuses a lone surrogate, which a Python string can hold and UTF-8 cannot."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"'{excerpt(text)}' holds the lone surrogate U+{ord(text[error.start]):04X}, "
            "which is not a character"
        ) from None


def _require_language(tag: str) -> None:
    if tag.endswith(("--ltr", "--rtl")):
        raise UnsupportedError(f"@{excerpt(tag)}: {DIRECTIONS}")
    try:
        pyoxigraph.Literal("", language=tag)
    except ValueError:
        raise InputError(f"'{excerpt(tag)}' is not a language tag such as en or en-GB") from None
