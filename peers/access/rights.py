"""Which right each request needs. A request that is not listed here needs `admin`.

`admin` includes the other rights. What it adds to them spans all graphs, so an admin token that is
limited to some graphs has the other three rights there, and no more.
"""

from typing import Any

from eventcloud.errors import AccessError
from eventcloud.wire.codec import Request
from eventcloud.wire.messages import spaces
from eventcloud.wire.messages.cloud import Introduce
from eventcloud.wire.messages.forwarding import AwaitVersions, Forward, KeepDigests
from eventcloud.wire.messages.groups import Pull
from eventcloud.wire.messages.history import ReadHistory
from eventcloud.wire.messages.operating import (
    ChangeSettings,
    CheckToken,
    Control,
    GetContext,
    GetStatus,
    Leave,
    Recover,
    Revoke,
)
from eventcloud.wire.messages.past import FindVersion, ListVersions
from eventcloud.wire.messages.probes import PROBE_NAME
from eventcloud.wire.messages.publishing import (
    Append,
    AppendPart,
    AwaitProgress,
    CloseSource,
    ListSources,
    OpenSource,
    Post,
    PostPart,
    StreamRequest,
)
from eventcloud.wire.messages.reading import (
    ContinueQuery,
    CountQuads,
    Explain,
    Get,
    ListGraphs,
    PlanUpdate,
    StartQuery,
    StopQuery,
)
from eventcloud.wire.messages.records import ExportRecords, ImportRecords, PinHistory
from eventcloud.wire.messages.subscribing import (
    Acknowledge,
    Credit,
    FindMailbox,
    ListMailboxes,
    MailboxRequest,
    Subscribe,
    Unsubscribe,
)
from eventcloud.wire.security.tokens import Grant, Right

_ANY: tuple[Right, ...] = "read", "write", "subscribe"

# Each request, with the rights of which any one will do.
RULES: dict[type[Request[Any]], tuple[Right, ...]] = {
    Introduce: _ANY,
    CheckToken: _ANY,
    GetContext: _ANY,
    # Publishing
    OpenSource: ("write",),
    AppendPart: ("write",),
    Append: ("write",),
    PostPart: ("write",),
    Post: ("write",),
    Forward: ("write",),
    KeepDigests: ("write",),
    CloseSource: ("write",),
    AwaitProgress: ("write",),
    PlanUpdate: ("write",),  # and see `updates`
    ListSources: ("write", "read"),
    # Subscribing
    Subscribe: ("subscribe",),
    Unsubscribe: ("subscribe",),
    FindMailbox: ("subscribe",),
    Acknowledge: ("subscribe",),
    Credit: ("subscribe",),
    AwaitVersions: ("subscribe",),
    Pull: ("subscribe",),
    ListMailboxes: ("subscribe", "read"),
    # Reading
    Get: ("read",),
    CountQuads: ("read",),
    ListGraphs: ("read",),
    ListVersions: ("read",),
    FindVersion: ("read",),
    ReadHistory: ("read",),
    StartQuery: ("read",),
    ContinueQuery: ("read",),
    StopQuery: ("read",),
    Explain: ("read",),
    GetStatus: ("read",),
    # Spaces; and see `spaces`
    spaces.Take: ("write",),
    spaces.KeepTakes: ("write",),
    spaces.EndTakes: ("write",),
    spaces.AwaitReturn: ("write",),
    spaces.Commit: ("write",),
    spaces.CreateSpace: ("write",),
    spaces.DeleteSpace: ("write",),
    spaces.Advertise: ("write",),
    spaces.FindWriter: ("read",),
    spaces.ListSpaces: ("read",),
    # Operating
    ChangeSettings: ("admin",),
    Control: ("admin",),
    Revoke: ("admin",),
    Leave: ("admin",),
    Recover: ("admin",),
    PinHistory: ("admin",),
    ExportRecords: ("admin",),
    ImportRecords: ("admin",),
}


def is_operator(grant: Grant | None) -> bool:
    """Whether nothing is barred to the caller."""
    return grant is None or ("admin" in grant.rights and not grant.graph_prefixes)


def has_right(grant: Grant | None, right: Right) -> bool:
    if grant is None or right == "admin":
        return is_operator(grant)
    return right in grant.rights or "admin" in grant.rights


def check_rights(grant: Grant, request: Request[Any]) -> None:
    if isinstance(request, StreamRequest | MailboxRequest):
        name = request.source if isinstance(request, StreamRequest) else request.name
        if name.startswith(PROBE_NAME):
            raise AccessError(f"names that start with {PROBE_NAME!r} are kept for audits")
    enough = RULES.get(type(request), ("admin",))
    if not any(has_right(grant, right) for right in enough):
        if "admin" in grant.rights:
            raise AccessError("this needs an admin token that is not limited to some graphs")
        raise AccessError(
            f"this needs the {' or '.join(enough)} right, and the token of {grant.holder!r} "
            f"has only {', '.join(grant.rights)}"
        )
