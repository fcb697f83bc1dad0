"""Python, the command line, HTTP and the peer all go by one definition of the options."""

import inspect
import json
import uuid

import pytest
from click.testing import CliRunner

from eventcloud import AsyncSubscribeProxy, InputError, LimitError, SubscribeProxy
from eventcloud.cli.subscribing.subscribe import subscribe
from eventcloud.options import StoredOptions
from eventcloud.subscription_options import (
    OPTIONS,
    as_given,
    check_request,
    parse_options,
    spelling,
    stored_options,
)
from eventcloud.timing import Timing
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.subscribing import ListMailboxes, StoredSubscription, Subscribe
from tests.peers.simulated import simulated
from tests.proxies.gateway.running import running_gateway

QUERY = "CONSTRUCT { ?s <urn:options:copy> ?v } { ?s <urn:options:value> ?v }"

ACCEPTED = [
    ({}, {}),
    ({"mode": "event", "since": "start", "replace": True}, {}),
    ({"window": "90s", "step": 30}, {"window": "90s", "step": "30s"}),
    ({"window": "100events", "step": "10 events"}, {"window": "100 events", "step": "10 events"}),
    ({"window": "1h", "lateness": 0, "source_idle": 0}, {"window": "1h", "source_idle": "0s"}),
    ({"key": "s", "silent": 0.5}, {"key": "?s", "silent": "0.5s"}),
    (
        {"window": "1m", "time_property": "<ex:at>", "lateness": "120s"},
        {"window": "1m", "time_property": "ex:at", "lateness": "2m"},
    ),
    ({"vocabulary": True, "group": True}, {"vocabulary": True, "group": True}),
    ({"publish_as": "options-copies"}, {"publish_as": "options-copies"}),
]
REFUSED = [
    ({"name": "~x"}, "cannot name a subscription"),
    ({"mode": "changes"}, "`mode` must be one of bindings, event, signal"),
    ({"since": "2026-01-01"}, "needs a time zone"),
    ({"window": 10}, "ambiguous"),
    ({"window": "0s"}, "`window` must be a duration from 1ms"),
    ({"window": "1.5events"}, "not a whole number"),
    ({"window": "5events", "step": "1s"}, "step of events"),
    ({"window": "5s", "step": "1events"}, "one of time a duration"),
    ({"window": "1d", "step": "1ms"}, "times its step"),
    ({"window": "1m", "within": "1m"}, "`window` cannot be combined with `within`"),
    ({"within": "soon"}, "not a duration"),
    ({"silent": "1m"}, "`silent` needs `key`"),
    ({"key": "s"}, "`key` needs `silent` or `for`"),
    ({"for_": "1m", "key": "a b"}, "`key` must be a variable"),
    ({"step": "1m"}, "`step` needs `window`"),
    ({"lateness": 0}, "`lateness` needs `window` or"),
    ({"window": "1m", "time_property": "ex:at"}, "the prefix ex: is unknown"),
    ({"speed": 2}, "`speed` needs `since` or `name`"),
    ({"speed": 0, "since": "start"}, "`speed` must be a number above zero"),
    ({"max_rate": float("nan")}, "`max_rate` must be a number above zero"),
    ({"max_rate": "fast"}, "`max_rate` must be a number above zero"),
    ({"group": True}, "`group` needs `name`"),
    ({"name": "x", "group": True, "speed": 2}, "`group` cannot be combined with `speed`"),
    ({"name": "x", "group": True, "publish_as": "y"}, "cannot be combined with `publish-as`"),
    ({"publish_as": "y"}, "`publish-as` needs `name`"),
    ({"name": "x", "publish_as": "~y"}, "cannot name a source"),
    ({"name": "x", "publish_as": "y", "mode": "signal"}, "which mode 'signal' leaves out"),
    ({"name": "x", "publish_as": "y", "context": "degF"}, "cannot be combined with `context`"),
]


@pytest.fixture(scope="module")
def http(shared_cloud, tmp_path_factory):
    with running_gateway(shared_cloud.address, tmp_path_factory.mktemp("gateway")) as gateway:
        yield gateway.http


def run_command(cloud, given):
    flags = [f"--{spelling(n)}" + ("" if v is True else f"={v}") for n, v in given.items()]
    return CliRunner().invoke(subscribe, [QUERY, "--count=0", "--cloud", cloud.address, *flags])


def fields(given):
    return {"query": QUERY} | {name.rstrip("_"): value for name, value in given.items()}


@pytest.mark.parametrize(("given", "listed"), ACCEPTED, ids=str)
def test_the_interfaces_make_the_same_subscription(shared_cloud, http, given, listed):
    python, command, form, body = ({"name": uuid.uuid4().hex} | given for _ in range(4))
    with shared_cloud.subscriber() as subscriber:
        subscriber.subscribe(QUERY, **python)
    assert run_command(shared_cloud, command).exception is None
    http.post("/subscriptions", data=fields(form)).raise_for_status()
    http.post("/subscriptions", json=fields(body)).raise_for_status()
    for each in python, command, form, body:
        made = http.get(f"/subscriptions/{each['name']}").json()
        http.delete(f"/subscriptions/{each['name']}")
        assert (made["mode"], made["options"]) == (given.get("mode", "bindings"), listed)


@pytest.mark.parametrize(("given", "cause"), REFUSED, ids=str)
def test_the_interfaces_refuse_in_the_same_words(shared_cloud, http, given, cause):
    with shared_cloud.subscriber() as subscriber, pytest.raises(InputError) as refusal:
        subscriber.subscribe(QUERY, **given)
    assert cause in (words := str(refusal.value))
    assert str(run_command(shared_cloud, given).exception) == words
    answer = http.get("/subscribe", params=fields(given))
    assert answer.status_code == (413 if refusal.type is LimitError else 400)
    assert words in answer.text or json.dumps(words) in answer.text


@pytest.mark.parametrize("proxy", [SubscribeProxy, AsyncSubscribeProxy])
def test_help_shows_each_option_with_its_type(proxy):
    parameters = inspect.signature(proxy.subscribe).parameters
    assert parameters["max_rate"].annotation == float | None
    for name, option in OPTIONS.items():
        assert name in parameters
        assert f"{name}: {option.help}" in proxy.subscribe.__doc__


@pytest.mark.parametrize("value", [float("nan"), True, [1]])
def test_a_duration_is_refused_unless_it_is_one(value):
    with pytest.raises(InputError, match="`within` must be a duration"):
        parse_options({"within": value})


@pytest.mark.parametrize("name", ["trust", "decrypt"])
def test_a_gateway_takes_no_option_that_names_a_file(http, name):
    answer = http.get("/subscribe", params=fields({name: "station.pub"}))
    assert (answer.status_code, "there is no option" in answer.text) == (400, True)


@pytest.mark.parametrize("given", [given for given, _ in ACCEPTED], ids=str)
def test_stored_options_lead_back_to_themselves(given):
    stored = stored_options(parse_options({"name": "x"} | given))
    assert stored_options(parse_options({"name": "x"} | as_given(stored))) == stored


@pytest.mark.parametrize(
    ("name", "options", "more", "cause"),
    [
        ("~x", StoredOptions(group=True), {}, "`group` needs `name`"),
        (
            "x",
            StoredOptions(group=True),
            {"attachment": b'["webhook","url","key"]'},
            "with a webhook",
        ),
        ("x", StoredOptions(group=True, wants_evidence=True), {}, "cannot be verified"),
        ("x", StoredOptions(Timing("within", 5, 7)), {}, "`step` needs `window`"),
        ("x", StoredOptions(Timing("silence", 5, 5, "a b")), {}, "must be a variable"),
        ("x\n", StoredOptions(), {}, "cannot name"),
    ],
)
def test_a_peer_holds_a_request_to_the_same_rules(name, options, more, cause):
    with pytest.raises(InputError, match=cause):
        check_request(Subscribe(name, QUERY, "bindings", options=options, **more))


@simulated
async def test_a_peer_checks_a_request_before_it_logs_it(world):
    await world.start_cloud(1)
    async with world.session() as session:
        for options in StoredOptions(group=True), StoredOptions(publish_as="copies"):
            with pytest.raises(InputError, match="needs `name`"):
                await session.call(Subscribe("~x", QUERY, "bindings", options=options))
        assert await session.call(ListMailboxes()) == []


def test_a_subscription_that_format_2_stored_still_decodes():
    stored = bytes.fromhex(
        "85637a3a616171656576656e74816475726e3a868767657069736f6465190384190384"
        "623f73683c75726e3a61743e0507f5427b7d66636f70696573f4f5"
    )
    timing = Timing("episode", 900, 900, "?s", "<urn:at>", 5, 7)
    options = StoredOptions(timing, True, b"{}", "copies", False, True)
    assert decode(stored, StoredSubscription) == StoredSubscription(
        "z:a", "q", "event", ("urn:",), options
    )
