"""What a subscription is made with, beside its query and its mode. It is stored with it.

`eventcloud.subscription_options` defines the options that people give, and makes these from them.
"""

from msgspec import Struct

from eventcloud.timing import Timing


class StoredOptions(Struct, frozen=True, array_like=True):
    """A subscription's options as peers store them. Fields may only be appended."""

    timing: Timing | None = None
    vocabulary: bool = False
    """Whether its patterns follow the links of the cloud's shared vocabulary."""
    context: bytes = b""
    """How the cloud's common context converts to the subscriber's, as its proxy compiled that."""
    publish_as: str = ""
    """The source under which the results of a CONSTRUCT are published."""
    group: bool = False
    """Whether its readers share the work, rather than each reading all."""
    wants_evidence: bool = False
    """Whether its notifications carry the evidence by which a subscriber verifies them.

    It is all that peers learn of the option `trust`, whose keys stay with the subscriber.
    """
    latest: str = ""
    """The graph that holds each key's newest result. `publish_as` is then the source for that."""
    expect: str = ""
    """For a silence, a query for the keys that ought to report."""


PLAIN = StoredOptions()
LATEST_SOURCE = "urn:eventcloud:latest/"
"""With a subscription's name, the source that writes its `latest` graph."""
