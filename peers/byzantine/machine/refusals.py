"""Refuses, by name, the features that a Byzantine cloud lacks.

Most rest on what one peer decides by its own clock, or fetches by itself. Some functions are
refused only where their results are stored, because machines may compute them differently.
"""

import sys
from typing import Any

from eventcloud.errors import UnsupportedError
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.sparql.expressions.functions import FUNCTIONS
from eventcloud.sparql.syntax import tree
from eventcloud.wire.codec import Request
from eventcloud.wire.messages import diagnosis, forwarding, groups, records, setup, spaces, webhooks
from eventcloud.wire.messages.subscribing import Subscribe
from eventcloud.wire.security.faults import refusal

_BY_SUBJECT = {
    spaces: "triple spaces",
    groups: "consumer groups",
    records: "backups",
    setup: "a stored set-up, which `apply`, `export` and `dead-letters --retry` need",
    forwarding: "bridges",
    diagnosis: "`why`",
    webhooks: "webhooks",
}
"""Each module of messages that is refused whole."""
_BY_TAG = {
    "GetDocument": "stored templates or JSON-LD contexts; give the path of a file",
    "Explain": "`explain`",
    "Control": "the control layer",
    "Recover": "`recover`",
}
_NAMESPACES = tuple(f"<{COMMON_PREFIXES[each]}" for each in ("math", "geof"))
_UNREPEATABLE = {"REGEX", "REPLACE", *(name for name in FUNCTIONS if name.startswith(_NAMESPACES))}


def refusal_of(request: Request[Any]) -> UnsupportedError:
    by_subject = _BY_SUBJECT.get(sys.modules[type(request).__module__])
    return refusal(_BY_TAG.get(request.tag) or by_subject or f"the request {request.tag}")


def check_subscription(request: Subscribe) -> None:
    options = request.options
    for is_used, feature in (
        (options.latest, "`latest`"),
        (options.timing, "`window`, `within`, `silent` or `for`"),
        (options.publish_as, "`publish-as`"),
        (options.group, _BY_SUBJECT[groups]),
        (request.attachment, _BY_SUBJECT[webhooks]),
        (request.mode == "forward", _BY_SUBJECT[forwarding]),
        (request.keeps_mail, "`apply`"),
    ):
        if is_used:
            raise refusal(feature)


def check_repeatable(parsed: object, kind: str) -> None:
    """A regular expression may run out of time on one replica alone."""
    for part in tree.walk(parsed):
        name = part[0] if isinstance(part, tuple) and part else None
        if isinstance(name, str) and name in _UNREPEATABLE:
            raise refusal(f"{name} in {kind}, since replicas could differ on its result")
