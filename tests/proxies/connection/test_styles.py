"""The blocking and async classes are derived from one definition, with its types and docstrings."""

import inspect
import pydoc
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest

import eventcloud

PAIRS = [name.removeprefix("Async") for name in eventcloud.__all__ if name.startswith("Async")]

TYPED_PROGRAM = """
from typing import Any, assert_type

import eventcloud as ec


def blocking() -> None:
    with ec.connect() as cloud:
        assert_type(cloud.status(), dict[str, Any])
        assert_type(cloud.putget(), ec.PutGetProxy)
        assert_type(cloud.backup("b"), int)
        assert_type(cloud.publisher().publish_files("a.ttl", resume=True).events, int)
        assert_type(cloud.putget().put("", graph="urn:g", replace=True), int)
        assert isinstance(next(cloud.putget().scan())[0].n3(), str)
        with cloud.publisher("a") as publisher:
            assert_type(publisher.publish(""), ec.Receipt)
            assert_type(publisher.publish("").wait(1), None)
            publisher.publish("", encode_iris="yes")  # type: ignore[arg-type]
            publisher.publish("", fromat="turtle")  # type: ignore[call-arg]
        subscription = cloud.subscriber().subscribe("", name="a", window="1m")
        assert_type(subscription, ec.Subscription)
        assert_type(iter(subscription).__next__(), ec.Notification)
        assert_type(subscription.receive(), ec.Notification)
        cloud.subscriber().subscribe("", windw="1m")  # type: ignore[call-arg]
        assert_type(cloud.subscriber().live("").receive(), ec.Difference)
        space = cloud.space("urn:s").create()
        assert_type(space, ec.Space)
        assert_type(space.subscribe(), ec.Subscription)
        assert_type(space.mirror("m").sync().sent, int)
        with space.transaction() as transaction:
            assert_type(transaction, ec.Transaction)
            assert_type(transaction.count(), int)


async def awaited() -> None:
    async with ec.open_cloud() as cloud:
        assert_type(await cloud.status(), dict[str, Any])
        assert_type(await cloud.putget().put(""), int)
        cloud.putget().put("")  # type: ignore[unused-coroutine]
        async for quad in cloud.putget().scan():
            assert_type(quad[0].n3(), str)
        publisher = await cloud.publisher("a")
        assert_type(publisher, ec.AsyncPublishProxy)
        assert_type(await publisher.publish(""), ec.AsyncReceipt)
        await publisher.publish("", encode_iris="yes")  # type: ignore[arg-type]
        async with await cloud.subscriber().subscribe("") as subscription:
            assert_type(subscription, ec.AsyncSubscription)
            async for notification in subscription:
                assert_type(notification, ec.Notification)
        assert_type(await cloud.subscriber().live(""), ec.AsyncLiveQuery)
        space = await cloud.space("urn:s").create()
        assert_type(space, ec.AsyncSpace)
        assert_type(cloud.mirror("m"), ec.AsyncMirror)
        async with space.transaction() as transaction:
            assert_type(await transaction.count(), int)
"""


def members(name):
    kind = getattr(eventcloud, name)
    return {name: member for name, member in inspect.getmembers(kind) if not name.startswith("_")}


@pytest.mark.parametrize("name", PAIRS)
def test_both_styles_show_the_same_signatures_and_docstrings(name):
    blocking, awaited = members(name), members(f"Async{name}")
    if name == "Cloud":
        del blocking["close"]  # `open_cloud` closes its own
    assert blocking.keys() == awaited.keys()
    for method, member in blocking.items():
        assert not inspect.iscoroutinefunction(member), f"{method} lacks @operation"
        assert not inspect.isasyncgenfunction(member), f"{method} lacks @iteration"
        if callable(member):
            assert inspect.signature(member) == inspect.signature(awaited[method])
        for style in name, f"Async{name}":
            shown = pydoc.plaintext.document(getattr(eventcloud, style))
            assert member.__doc__.splitlines()[0] in shown


def test_a_type_checker_sees_each_styles_own_types(tmp_path):
    """Under --strict an ignored error that does not occur is an error, so mistakes count too."""
    program = tmp_path / "program.py"
    program.write_text(TYPED_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", program]
    root = Path(__file__).parents[3]
    checked = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_a_blocking_call_reads_its_data_in_the_callers_thread(shared_cloud):
    store, first, second = shared_cloud.putget(), f"urn:{uuid4()}", f"urn:{uuid4()}"
    store.put("<urn:s> <urn:p> 1, 2 .", "turtle", graph=first)
    assert store.put((quad[:3] for quad in store.scan(graph=first)), graph=second) == 2


async def test_a_blocking_scan_can_be_left_early_inside_an_event_loop(shared_cloud, recwarn):
    store, graph = shared_cloud.putget(), f"urn:{uuid4()}"
    store.put("<urn:s> <urn:p> 1, 2 .", "turtle", graph=graph)
    assert str(next(store.scan(graph=graph))[0]) == "urn:s"
    assert not [each for each in recwarn if "generator" in str(each.message)]
