"""The content of an `rdf:parseType="Literal"` element, as Exclusive XML Canonicalization writes it.

So a namespace is declared on the outermost element that uses it, and nowhere else.
"""

from collections.abc import Mapping

from eventcloud.rdf.faults import Fault, excerpt

_XML = "http://www.w3.org/XML/1998/namespace"
_IN_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#xD;"})
_IN_ATTRIBUTES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", '"': "&quot;", "\t": "&#x9;", "\n": "&#xA;", "\r": "&#xD;"}
)


def is_declaration(attribute: str) -> bool:
    """Whether the attribute declares a namespace."""
    return attribute.partition(":")[0] == "xmlns"


def namespace_of(name: str, namespaces: Mapping[str, str]) -> str:
    """The namespace of an attribute, which has none without a prefix."""
    prefix = name.rpartition(":")[0]
    if prefix in ("", "xml", "xmlns"):
        return _XML if prefix == "xml" else ""
    if prefix not in namespaces:
        raise Fault(f"malformed XML: the prefix of {excerpt(name)} is not declared")
    return namespaces[prefix]


class XmlLiteral:
    """Canonicalises the XML events inside one literal. Each method returns the next piece of it."""

    def __init__(self) -> None:
        self._declared: list[dict[str, str]] = [{"": ""}]
        """What is in force in the literal, at each open element."""

    @property
    def is_inside_element(self) -> bool:
        return len(self._declared) > 1

    def start(self, name: str, attributes: dict[str, str], namespaces: Mapping[str, str]) -> str:
        keys = [key for key in attributes if not is_declaration(key)]
        keys.sort(key=lambda key: (namespace_of(key, namespaces), key.rpartition(":")[2]))
        used = {
            each.rpartition(":")[0]: namespace_of(each, namespaces)
            for each in (name, *keys)
            if ":" in each and not each.startswith("xml:")
        }
        if ":" not in name:
            used[""] = namespaces.get("", "")
        new = {key: iri for key, iri in used.items() if self._declared[-1].get(key) != iri}
        self._declared.append(self._declared[-1] | new if new else self._declared[-1])
        pairs = [(f"xmlns:{prefix}".removesuffix(":"), new[prefix]) for prefix in sorted(new)]
        pairs += [(key, attributes[key]) for key in keys]
        written = "".join(f' {key}="{value.translate(_IN_ATTRIBUTES)}"' for key, value in pairs)
        return f"<{name}{written}>"

    def end(self, name: str) -> str:
        self._declared.pop()
        return f"</{name}>"

    def text(self, text: str) -> str:
        return text.translate(_IN_TEXT)
