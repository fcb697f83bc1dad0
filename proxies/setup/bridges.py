"""A bridge as a site's file declares it, and the options that it then runs with."""

from collections.abc import Mapping
from typing import Any

from eventcloud.errors import InputError
from eventcloud.lifting.options import LIFT_OPTIONS, lift_options
from eventcloud.limits import Limits
from eventcloud.option_kinds import since_ms
from eventcloud.proxies.bridges import brokers
from eventcloud.proxies.bridges.messages import MessageWriter
from eventcloud.proxies.bridges.reader import MessageReader
from eventcloud.proxies.bridges.topics import SYNTAXES
from eventcloud.proxies.contexts.declaration import declaration_of, parse
from eventcloud.proxies.setup.documents import compiled_template
from eventcloud.proxies.setup.site_file import SiteFile, at, checked, table_of
from eventcloud.sparql.continuous.subscription import plan_subscription
from eventcloud.wire.messages.setup import Setup

_TEXTS = "query", "json_context", "context"
_PATHS = "broker_ca", "broker_cert", "keys", "token_file"
_WORDS = "from", "to", "since", "source", "format", "base", "template", "mqtt_version"
_FLAGS = "notifications", "retain"
_PASSWORD = "password", "password_env", "password_file"
_LIFTING = [name for name in LIFT_OPTIONS if name not in ("format", "topic")]
_KEYS = *_WORDS, *_TEXTS, *_FLAGS, *_LIFTING, *_PASSWORD, *_PATHS


def read_bridge(file: SiteFile, key: str, value: object) -> dict[str, Any]:
    """Its keys as they are stored: with files' text in place, and whole paths."""
    table = table_of(value, key, _KEYS)
    declared = file.reference(table, "password", key)
    for name in table.keys() - _PASSWORD:
        with at(where := f"{key}.{name}"):
            each = table[name]
            if name in _TEXTS or (name == "template" and _is_in_place(checked(each, str))):
                each = file.text(each, where)
            elif name in _PATHS:
                each = each if checked(each, str).startswith("/") else str(file.path(each))
            elif name in _LIFTING:
                lift_options({name: each})
            elif name == "mqtt_version" and (each := str(each)) not in brokers.MQTT_VERSIONS:
                raise InputError('it is "5" or "3.1.1"')
            else:
                checked(each, bool if name in _FLAGS else str)
            declared[name] = each
    return {name: declared[name] for name in _KEYS if name in declared}


def _is_in_place(template: str) -> bool:
    return template.startswith("@") or "{" in template


def options_of(declared: Mapping[str, Any]) -> dict[str, Any]:
    """As `End.options`."""
    options = {name: value for name, value in declared.items() if name not in _LIFTING}
    options["broker_password_file"] = declared.get("password_file")
    options["context"] = parse(declared["context"]) if "context" in declared else None
    options["lift"] = {name: declared[name] for name in _LIFTING if name in declared}
    return options


def name_at_work(setup: Setup, name: str) -> str:
    """What a declared bridge keeps its position under."""
    return f"{name}-{setup.site}"


def check_bridge(declared: Mapping[str, Any], key: str, setup: Setup, limits: Limits) -> None:
    """Finds all that would stop it from starting, short of connecting."""
    source, target = declared.get("from", ""), declared.get("to", "")
    with at(key):
        if bool(source) == bool(target):
            raise InputError("give either `from` or `to`; the other end is this cloud")
    with at(f"{key}.context"):
        options = options_of(declared)
        declaration_of(options["context"] or {})
    with at(f"{key}.since"):
        since_ms(declared.get("since", "now"))
    with at(where := f"{key}.query"):
        if "query" in declared and brokers.is_broker(source):
            raise InputError("a query selects from a cloud; a broker's URL takes a topic instead")
        plan_subscription(declared.get("query", "ASK {}"), name=where, limits=limits)
    with at(where := f"{key}.template"):
        if "{" in (template := declared.get("template", "")):
            compiled_template(template, where, declared.get("base"), limits)
        elif template and template not in setup.templates:
            raise InputError(f"there is no template {template!r} under [templates]")
    with at(f"{key}.{'from' if source else 'to'}"):
        broker = brokers.check(source or target) if brokers.is_broker(source or target) else None
        if broker and source:
            SYNTAXES[broker.protocol].check_filter(broker.topic, options.get("source"))
        elif broker:
            MessageWriter(broker, SYNTAXES[broker.protocol], {})
    with at(key):
        brokers.check_options(source, target, options, spell=lambda name: f"`{name}`")
        if broker and source:
            MessageReader(SYNTAXES[broker.protocol], options)
        elif broker:
            MessageWriter(broker, SYNTAXES[broker.protocol], options)
