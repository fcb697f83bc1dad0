"""What clients ask of their entry peer, which passes each request on to the zones it concerns.

Zones trust a field named `grant`. The entry peer sets it to what the client's token allows,
whatever the client sent. Each request also has a rule in `peers.access.rights`.
"""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta

from eventcloud.errors import InputError
from eventcloud.options import PLAIN, Options
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.wire.cloud import PeerId, PeerInfo, Settings, ZoneId, ZoneInfo
from eventcloud.wire.codec import Message, Reply, Request
from eventcloud.wire.load import LoadReport
from eventcloud.wire.origins import Origin
from eventcloud.wire.timeline import Timeline
from eventcloud.wire.tokens import Grant

UNNAMED = "~"
"""Starts the names that proxies make up for sources and subscriptions."""

_MAX_NAME_LENGTH = 256

Whole: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]
"""Checked on arrival: a number that SQLite cannot hold must never reach a log."""


def check_name(name: str, kind: str) -> str:
    """Refuses a name that a user may not give to a source or a subscription."""
    name = str(name)
    if not 0 < len(name) <= _MAX_NAME_LENGTH or not name.isprintable() or name[0] == UNNAMED:
        raise InputError(
            f"{name[:40]!r} cannot name a {kind}: use 1 to {_MAX_NAME_LENGTH} printable "
            f"characters that do not start with {UNNAMED!r}"
        )
    return name


# Publishing


class StreamRequest(Request[Reply], frozen=True):
    """Goes to the zone that holds the source's stream."""

    source: str


class SourceState(Message, frozen=True):
    name: str
    epoch: int = 0
    publisher: str = ""
    """The token of the publisher that opened this epoch."""
    sequence: int = 0
    progress: int = 0
    """Publications up to here are known to be stored and matched."""
    trimmed: int = 0
    """Publications up to here have left the history."""
    trimmed_time_ms: int = 0
    time_ms: int = 0
    """When the source was last opened or appended to."""
    bookmark: str = ""
    owner: str = ""
    """The holder of the token that made it."""
    derived: dict[str, int] = {}  # noqa: RUF012
    """By subscription id, the offset up to which its results are among the publications."""
    seal: bytes = b""
    """Of its last signed batch, which the next one is chained to."""


class OpenSource(StreamRequest[SourceState], frozen=True):
    """Takes the source over, if it is still in `epoch`; so a late copy takes nothing back."""

    publisher: str
    epoch: int
    grant: Grant | None = None
    recall: Whole = 0
    """Has the reply carry the bookmark of the batch that ended at this sequence, if one did."""


class AppendPart(StreamRequest[None], frozen=True):
    """A leading part of a large batch. It counts for nothing until its `Append` follows."""

    epoch: int
    last: Whole
    part: Whole
    data: bytes
    grant: Grant | None = None
    deflated: bool = False
    """See `wire.parts`."""


class Append(StreamRequest[bool], frozen=True):
    """Logs publications `first` to `last`, and says whether they were new.

    `data` is their packed batch, or its final part.
    """

    epoch: int
    first: Whole
    last: Whole
    part: Whole
    data: bytes
    bookmark: str = ""
    grant: Grant | None = None
    checked: bytes = b""
    """A digest of the leading parts, which the zone's owner sets once it has checked them."""
    seal: bytes = b""
    """If the batch is signed: see `proxies.signing.seals`."""


Hash: TypeAlias = Annotated[bytes, Meta(min_length=16, max_length=16)]
Upload: TypeAlias = Annotated[int, Meta(ge=1, le=2**62)]
"""A random number that ties a post to its parts."""


class PostPart(StreamRequest[None], frozen=True):
    """A leading part of a large post."""

    upload: Upload
    part: Whole
    data: bytes
    grant: Grant | None = None
    deflated: bool = False


class Posted(Message, frozen=True):
    sequence: int
    is_new: bool
    differs: bool = False
    """The earlier post with this key had another digest."""


class Post(StreamRequest[Posted], frozen=True):
    """Logs one publication as the source's next, unless it has had that `key` or that `event`."""

    key: Hash
    event: Hash
    digest: Hash
    upload: Upload
    part: Whole
    data: bytes
    grant: Grant | None = None
    checked: bytes = b""


class CloseSource(StreamRequest[None], frozen=True):
    """A hint that nothing more will come for now, so that windows need not wait for it."""

    epoch: int
    grant: Grant | None = None


class AwaitProgress(StreamRequest[None], frozen=True):
    """Returns once the source's publications up to `sequence` are stored and matched."""

    sequence: int
    grant: Grant | None = None


# Subscribing

Mode: TypeAlias = Literal["bindings", "event", "signal"]
AnyMode: TypeAlias = Literal["bindings", "event", "signal", "changes", "forward"]
"""In mode "changes", which feeds a live query, rows are the changed quads that it could use. In
mode "forward", which feeds a bridge, a publication has one note, whose rows are quads to pass on.
"""


class Subscription(Message, frozen=True):
    id: str
    """Where it was logged, a colon, and the name: unique even if the name is used again."""
    query: str
    mode: AnyMode
    graph_prefixes: tuple[str, ...] = ()
    """Those of the token that made it. No other graph exists for it."""
    options: Options = PLAIN

    def is_of(self, query: str, mode: AnyMode, options: Options) -> bool:
        return (self.query.strip(), self.mode, self.options) == (query.strip(), mode, options)


def subscription_name(subscription_id: str) -> str:
    return subscription_id.partition(":")[2]


class MailboxState(Message, frozen=True):
    subscription: Subscription
    phase: Literal["installing", "active", "ended", "closing"]
    """An ended mailbox can still be read. A closing one waits only for its fragments to go."""
    replay_since_ms: int | None = None
    """Set until history from then on has been replayed."""
    last: int = 0
    acked: int = 0
    trimmed: int = 0
    """Notifications up to this offset have been deleted."""
    size_bytes: int = 0
    created_ms: int = 0
    attachment: bytes = b""
    """Whatever its maker keeps with it, such as a webhook's address. It may hold secrets."""
    owner: str = ""
    """The holder of the token that made it."""
    grant: Grant | None = None
    """The token that answers for it: the last to attach something, or its owner's latest."""
    timeline: Timeline | None = None
    unstreamed: bool = False
    """None of it has gone out as Server-Sent Events, so any Last-Event-ID is another's."""
    published: int = 0
    """With `publish_as`, the offset up to which its results are known to be published."""
    failure: str = ""
    """Why no more will be."""
    waiting: int = 0
    """For a group, how many notifications are unacknowledged."""


class MailboxRequest(Request[Reply], frozen=True):
    """Goes to the zone that holds the mailbox of that name."""

    name: str


class Subscribe(MailboxRequest[MailboxState], frozen=True):
    """Creates the subscription, or finds the same one under its name. Returns once it is active."""

    query: str
    mode: AnyMode
    since_ms: int | None = None
    replace: bool = False
    attachment: bytes | None = None
    """Replaces the mailbox's attachment; None leaves it."""
    grant: Grant | None = None
    options: Options = PLAIN


class Unsubscribe(MailboxRequest[None], frozen=True):
    id: str
    grant: Grant | None = None


class FindMailbox(MailboxRequest[MailboxState | None], frozen=True):
    grant: Grant | None = None


class ListSources(Request[list[SourceState]], frozen=True):
    grant: Grant | None = None


class ListMailboxes(Request[list[MailboxState]], frozen=True):
    grant: Grant | None = None
    after: str | None = None
    """Asks for one page, of those with later ids: see `wire.listing`."""
    brief: bool = False
    """Cuts a page's queries short."""


class Acknowledge(Request[None], frozen=True):
    offsets: dict[str, int]
    """By subscription id."""
    grant: Grant | None = None
    streamed: bool = False
    """Ends their being `unstreamed`."""


class Arm(Request[None], frozen=True):
    """Asks for one `Mail` from each mailbox, once it holds something after the offset given.

    This is soft state: a reader arms again after each mail, and all it has every so often, which
    repairs whatever was lost and renews its leases. An offset of None only renews.
    """

    reader: str
    offsets: dict[str, Whole | None]
    entry: PeerId = ""
    grant: Grant | None = None


class Evidence(Message, frozen=True):
    """Shows that an event is part of a signed batch: see `wire.merkle`."""

    seal: bytes
    leaf: str
    place: int
    path: bytes
    extends: bool
    """Whether its graph had earlier versions."""


class Note(Message, frozen=True):
    """A notification as a mailbox stores it."""

    source: str
    sequence: int
    time_ms: int
    graph: Term
    rows: list[tuple[Term | None, ...]] | None = None
    event: str | None = None
    error: str | None = None
    final: bool = False
    window: tuple[int, int] | None = None
    state: Literal["silent", "held", "cleared"] | None = None
    lineage: tuple[tuple[str, str], ...] = ()
    """If derived events caused it: see `peers.storage.lineage`."""
    origin: Origin | None = None
    """If a bridge brought it."""
    evidence: Evidence | None = None


class Parcel(Message, frozen=True):
    subscription: str
    asked: int
    """The offset that it was armed with."""
    after: int
    """The offset before the first note. If that is past `asked`, retention took the rest."""
    notes: list[bytes]
    gone: bool = False


class Mail(Request[None], frozen=True):
    reader: str
    parcels: list[Parcel]


# Reading


def join_quads(quads: list[Quad]) -> str:
    """Quads as one string, which is far cheaper to encode than a list of them."""
    return "\n".join(map("\n".join, quads))


def split_quads(text: str) -> list[Quad]:
    terms = iter(text.split("\n") if text else ())
    return list(zip(terms, terms, terms, terms, strict=True))


class QuadPage(Message, frozen=True):
    quads: str
    cursor: bytes | None
    """Any peer can go on from it. None on the last page."""


class Get(Request[QuadPage], frozen=True):
    pattern: Pattern
    cursor: bytes | None = None
    version: Whole | None = None
    """Of the pattern's graph, as `wire.past.FindVersion` gave it."""
    since: Whole | None = None
    """With `version`, leaves out the quads that were last added at this one or before."""
    removed: bool = False
    """With `since`, asks instead for those that were removed after it, and stayed so."""
    limit: Whole | None = None
    """Of the quads from each zone, if fewer than a page are wanted."""


class CountQuads(Request[int], frozen=True):
    pattern: Pattern
    cap: int | None = None
    version: Whole | None = None


class ListGraphs(Request[list[Term]], frozen=True):
    grant: Grant | None = None


class ResultPage(Message, frozen=True):
    form: str
    variables: tuple[str, ...]
    rows: list[tuple[Term | None, ...]]
    more: bool


Seeds: TypeAlias = tuple[tuple[str, ...], list[tuple[Term, ...]]]
"""Variables, and the values that they may take together."""


class ServiceAnswer(Message, frozen=True):
    """What a named cloud told the client, for one SERVICE."""

    url: str
    query: str
    results: bytes
    """As SPARQL JSON."""
    error: str = ""


class SparqlText(Message, frozen=True):
    text: str
    name: str = "query"
    """What error messages call it."""
    base: str | None = None
    strict_default_graph: bool = False
    default_graph: Term | None = None
    """A stored graph that stands in for the default graph."""
    bindings: dict[str, Term] = {}  # noqa: RUF012
    """Variables, without their "?", that are bound from the start."""
    seeds: Seeds | None = None
    """Asks for some of a live query's solutions, with the columns that its plan keeps."""
    dataset: tuple[list[Term], list[Term]] | None = None
    """The default and the named graphs, as the SPARQL Protocol gives them. They override FROM."""
    services: tuple[ServiceAnswer, ...] = ()


class StartQuery(Request[ResultPage], frozen=True):
    """The query lives on this connection, under `id`, until its last page or `StopQuery`."""

    id: str
    query: SparqlText


class ContinueQuery(Request[ResultPage], frozen=True):
    id: str


class StopQuery(Request[None], frozen=True):
    id: str


class Explain(Request[list[str]], frozen=True):
    query: SparqlText


class PlanUpdate(Request[bytes], frozen=True):
    """Evaluates an update into a packed batch, which the client then publishes."""

    update: SparqlText


# Operating


class ZoneStatus(Message, frozen=True):
    zone: ZoneInfo
    quads: int | None
    """None if no owner answered."""
    settled: bool
    """All its replicas are in step, and nothing is being moved."""
    peers: list[PeerInfo]
    settings: Settings
    resting: tuple[PeerId, ...] = ()
    """Members that keep a copy without a vote, and may be away."""


class CloudStatus(Message, frozen=True):
    cloud: str
    healthy: bool
    zones: list[ZoneStatus]
    peers: list[tuple[PeerInfo, bool]]
    """Each with whether it is up."""
    loads: tuple[LoadReport, ...] = ()


class GetStatus(Request[CloudStatus], frozen=True):
    pass


class ChangeSettings(Request[Settings], frozen=True):
    changes: dict[str, Any]
    """New values by field, of `Settings` or of its limits. With none, this only reads."""


class GetContext(Request[str], frozen=True):
    """The cloud's common context as JSON; empty if it has none."""


class CheckToken(Request[Grant | None], frozen=True):
    """What the connection's token allows, if it is still good. None means everything."""


class Revoke(Request[list[str]], frozen=True):
    """Returns the ids of all revoked tokens. With no ids, this only reads."""

    token_ids: list[str]


class Control(Request[list[dict[str, Any]]], frozen=True):
    """Lists every role of the control layer, or else one, after making any changes to it."""

    role: str | None = None
    use: str | None = None
    changes: dict[str, Any] = {}  # noqa: RUF012


class Leave(Request[None], frozen=True):
    """Returns when the peer has handed everything over."""

    peer: PeerId


class Recover(Request[str], frozen=True):
    """Brings back a zone whose majority is gone for good. Returns an account of what was done."""

    zone: ZoneId
    empty: bool = False


RecordKind: TypeAlias = Literal[
    "sources",
    "mailboxes",
    "mail",
    "quads",
    "changes",
    "floors",
    "headers",
    "history",
    "fragments",
    "held",
    "fronts",
    "spaces",
]


class RecordPage(Message, frozen=True):
    pages: list[bytes]
    cursor: bytes | None


class Hold(Request[None], frozen=True):
    """Stops every zone from trimming or compacting anything for a while. Zero ends the hold."""

    holder: str
    for_s: float


class ExportRecords(Request[RecordPage], frozen=True):
    kind: RecordKind
    cursor: bytes | None = None


class ImportRecords(Request[None], frozen=True):
    kind: RecordKind
    records: bytes
