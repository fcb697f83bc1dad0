"""A subscription as a site's file declares it: reading that, and what changing one would keep."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from eventcloud.errors import InputError
from eventcloud.limits import ACCEPTED_BEFORE
from eventcloud.options import PLAIN, StoredOptions
from eventcloud.proxies.admin.operations import lag_of
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.contexts import compile_for_subscriber
from eventcloud.proxies.contexts.declaration import parse
from eventcloud.proxies.setup.site_file import SiteFile, at, checked, table_of
from eventcloud.proxies.subscribing import webhooks
from eventcloud.rdf.decoding import head_of_file
from eventcloud.rdf.faults import faults_in
from eventcloud.sparql.continuous.planning import check_allowed, plan_standing
from eventcloud.sparql.parser import parse_query
from eventcloud.subscription_options import (
    OPTIONS,
    from_text,
    options_json,
    parse_option,
    parse_options,
    stored_options,
)
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.subscribing import (
    AnyMode,
    MailboxState,
    Mode,
    StoredSubscription,
    Subscribe,
    subscription_name,
)
from eventcloud.wire.messages.webhooks import Webhook, webhook_of
from eventcloud.wording import counted

_HIDDEN = "?…"
"""Stands in an export for a webhook's parameters, which may hold a password."""
_OPTIONS = {
    name.rstrip("_"): name
    for name, option in OPTIONS.items()
    if option.over_http and not option.for_reader and name not in ("name", "replace")
}
_SECRETS = "secret", "secret_env", "secret_file", "webhook_env", "webhook_file"
_LONGEST_SECRET = 4096


@dataclass
class DeclaredSubscription:
    """A subscription as it is to be."""

    name: str
    query: str
    mode: AnyMode
    options: StoredOptions = PLAIN
    since_ms: int | None = None
    """Only for when it is first made."""
    webhook: Webhook | None = None
    made_up_secret: bool = False
    noted: dict[str, Any] = field(default_factory=dict)
    """The keys that its mailbox cannot give back, for the set-up to keep."""

    def request(self, held: MailboxState | None) -> Subscribe:
        attachment = self.webhook.to_attachment() if self.webhook else b""
        is_other = held is not None and not self.is_the_same_as(held)
        keeps_mail = held is not None and is_other and not self._why_mail_is_lost(held)
        how = None if held else self.since_ms, held is not None, attachment, None, self.options
        return Subscribe(self.name, self.query, self.mode, *how, keeps_mail=keeps_mail)

    def is_the_same_as(self, held: MailboxState) -> bool:
        is_running = held.phase != "ended"
        return is_running and held.subscription.is_of(self.query, self.mode, self.options)

    def losses(self, held: MailboxState) -> list[str]:
        """What changing that subscription into this one cannot keep."""
        old = held.subscription
        is_retimed = old.is_retimed_by(self.query, self.mode, self.options)
        if self.is_the_same_as(held) or (is_retimed and held.phase != "ended"):
            return []

        return losses_of(held, self._why_mail_is_lost(held))

    def _why_mail_is_lost(self, held: MailboxState) -> str | None:
        old = held.subscription
        if held.phase == "ended":
            return "it has ended"
        if old.is_retimed_by(self.query, self.mode, self.options):
            return None
        if any(each.group or each.publish_as for each in (old.options, self.options)):
            return "a group, or one with publish_as, starts afresh"
        new = StoredSubscription("", self.query, self.mode, options=self.options)
        if old.graph_prefixes or _form_of(old) != _form_of(new):
            return "they have other variables, units or another form"
        return None


def losses_of(held: MailboxState, why_mail_is_lost: str | None) -> list[str]:
    losses = []
    if why_mail_is_lost and (lag := lag_of(held)):
        losses.append(f"drops {counted(lag, 'unread notification')}, as {why_mail_is_lost}")
    if timing := held.subscription.options.timing:
        what = "what it knows of each key" if timing.key else "the events in its open windows"
        losses.append(f"forgets {what}")
    return losses


def _form_of(each: StoredSubscription) -> object:
    """All that a stored notification is read by."""
    if each.mode == "forward":
        return each.mode
    query = parse_query(each.query, limits=ACCEPTED_BEFORE)
    columns = plan_standing(each.query, each.options, limits=ACCEPTED_BEFORE).variables
    options = each.options
    return each.mode, columns, query.template, options.context, options.wants_evidence


async def read_subscription(
    session: Session,
    file: SiteFile,
    entry: tuple[str, str, Any],
    held: MailboxState | None,
    noted: Mapping[str, Any],
    common_context: Mapping[str, Any],
) -> DeclaredSubscription:
    """`noted` is what the set-up has of it so far."""
    name, key, value = entry
    table = table_of(value, key, ["query", "webhook", *_OPTIONS, *_SECRETS])
    if "query" not in table:
        with at(key):
            raise InputError("it needs a query")
    query, given, notes = file.text(table["query"], f"{key}.query"), dict[str, Any](), {}
    for written in table.keys() & _OPTIONS:
        with at(where := f"{key}.{written}"):
            option, each = _OPTIONS[written], table[written]
            if option == "context" and isinstance(each, str):
                each = parse(file.text(each, where).strip())
            each = file.text(each, where) if option == "expect" else each
            each = from_text(option, each) if isinstance(each, str) else each
            given[option] = each if parse_option(option, each) is not None else None
    with at(key):
        parsed = parse_options({"name": name, **given})
    with at(f"{key}.context"):
        mapping = b""
        if "context" in parsed:
            notes["context"] = parsed["context"]
            mapping = await compile_for_subscriber(session, parsed["context"], common_context)
    options, mode = stored_options(parsed, mapping), parsed.get("mode", "bindings")
    with at(where := f"{key}.query"):
        check_allowed(plan_standing(query, options, name=where, limits=session.limits), where)
    if held and parse_query(held.subscription.query, limits=ACCEPTED_BEFORE) == parse_query(
        query, limits=ACCEPTED_BEFORE
    ):
        query = held.subscription.query  # a new comment or layout must not cost it its state
    wanted = DeclaredSubscription(name, query, mode, options, parsed.get("since"), noted=notes)
    _read_webhook(wanted, file, table, key, webhook_of(held) if held else None, noted)
    return wanted


def _read_webhook(
    wanted: DeclaredSubscription,
    file: SiteFile,
    table: dict[str, Any],
    key: str,
    held: Webhook | None,
    noted: Mapping[str, Any],
) -> None:
    def resolved(name: str, present: str | None) -> str | None:
        """Where the same reference cannot be followed from here, what it gave before stays."""
        reference = file.reference({n: v for n, v in table.items() if n != "webhook"}, name, key)
        for kind, place in reference.items():
            wanted.noted[kind] = place
            try:
                with at(f"{key}.{kind}"):
                    return _secret_at(file, kind, place)
            except InputError:
                if present is None or noted.get(kind) != place:
                    raise
                return present
        return None

    url, secret = (
        resolved("webhook", held.url if held else None),
        resolved("secret", held.secret if held else None),
    )
    with at(f"{key}.webhook"):
        if url and "webhook" in table:
            raise InputError("it cannot be combined with webhook_env or webhook_file")
        if not (url := url or checked(table.get("webhook", ""), str)):
            if secret or "webhook" in table:
                raise InputError("it needs a URL")
            return
        if url.endswith(_HIDDEN):
            if not held or _shown(held.url) != url:
                raise InputError(
                    f"put the URL's parameters in place of {_HIDDEN}, or use webhook_env"
                )
            url = held.url
        if wanted.options.group:
            raise InputError("`group` cannot be combined with a webhook")
        webhooks.checked_url(url)
    with at(f"{key}.secret"):
        wanted.webhook, made_up = webhooks.webhook_for(url, secret, held)
    wanted.made_up_secret = bool(made_up)


def _secret_at(file: SiteFile, kind: str, place: str) -> str:
    if file.folder is None:
        raise InputError("over HTTP no secret is read from the gateway's files or environment")
    if kind.endswith("_env"):
        secret = os.environ.get(place, "")
    else:
        with faults_in(place):
            secret = head_of_file(place, _LONGEST_SECRET)
    if not secret.strip():
        raise InputError(f"${place} is not set" if kind.endswith("_env") else f"{place} is empty")
    return secret.strip()


def _shown(url: str) -> str:
    return url.partition("?")[0] + _HIDDEN if "?" in url else url


def as_declared(state: MailboxState, noted: Mapping[str, Any]) -> dict[str, Any] | None:
    """Its table in a file. None for one that no file can declare, which `apply` leaves alone."""
    held = state.subscription
    is_durable = not subscription_name(held.id).startswith(UNNAMED)
    is_plain = held.mode in get_args(Mode) and not (
        held.options.wants_evidence or held.graph_prefixes
    )
    if not (is_durable and is_plain) or (held.options.context and "context" not in noted):
        return None
    table = {"query": held.query.strip() + "\n", **options_json(held.options)}
    table |= {"mode": held.mode} if held.mode != "bindings" else {}
    table |= {"context": noted["context"]} if held.options.context else {}
    if webhook := webhook_of(state):
        table |= {name: noted[name] for name in _SECRETS if name in noted}
        if not table.keys() & {"webhook_env", "webhook_file"}:
            table["webhook"] = _shown(webhook.url)
    return table
