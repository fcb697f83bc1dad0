"""The benchmark of the MQTT bridge: how fast it takes in a backlog that waits in Mosquitto."""

import logging
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from eventcloud.errors import Error
from eventcloud.local import local
from eventcloud.simulations.bench import workload
from eventcloud.simulations.bench.flow import (
    PATIENCE_S,
    Case,
    Figures,
    check_counts,
    receive,
    set_up,
    subscribe,
)
from eventcloud.simulations.bench.inputs import device_message

_SETTINGS = "listener {} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n"


def measure(case: Case) -> Figures:
    """Each source is a topic. The clock starts when the bridge says that it is ready."""
    expected = workload.matches(case.events, case.subscriptions)
    with _mosquitto() as port, local(peers=case.peers) as cloud:
        subscribe(subscriber := cloud.subscriber(), case.subscriptions)
        set_up(cloud, case)
        is_json = case.via == "mqtt-json"
        options = ["--from", f"mqtt://127.0.0.1:{port}/bench/#", "--to", cloud.launcher.address]
        options += ["--template", "reading"] if is_json else ["--format", "nquads"]
        with _bridge(*options):
            pass  # from now on the broker keeps its messages
        _publish(port, case, device_message if is_json else workload.event)
        with _bridge(*options):
            started, store = time.perf_counter(), cloud.putget()
            receive(subscriber, expected)
            while store.count() < 8 * case.events and time.perf_counter() < started + PATIENCE_S:
                time.sleep(0.01)
            seconds = time.perf_counter() - started
        check_counts(cloud, case.events, expected)
    return {"events_per_s": case.events / seconds, "matches": expected}


@contextmanager
def _running(*command: str) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def _wait_for_line(process: "subprocess.Popen[str]", word: str) -> None:
    said = ""
    for said in process.stdout or ():
        if word in said:
            return
    raise Error(f"a process of the benchmark ended: {said.strip()}")


@contextmanager
def _mosquitto() -> Iterator[int]:
    if not (program := shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")):
        raise Error("--via mqtt needs the program mosquitto")
    with closing(socket.create_server(("127.0.0.1", 0))) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory() as folder:
        (settings := Path(folder, "mosquitto.conf")).write_text(_SETTINGS.format(port))
        with _running(program, "-c", str(settings)) as broker:
            _wait_for_line(broker, "running")
            yield port


@contextmanager
def _bridge(*arguments: str) -> Iterator[None]:
    command = sys.executable, "-m", "eventcloud", "bridge", *arguments
    with _running(*command) as bridge:
        _wait_for_line(bridge, "ready")
        yield


def _publish(port: int, case: Case, payload: Callable[[int], str]) -> None:
    from paho.mqtt.publish import multiple

    logging.getLogger("paho.mqtt.client").disabled = True  # it warns of each clean disconnect
    topics = [f"bench/source-{number % case.sources}" for number in range(case.events)]
    messages = [(topic, payload(number), 1, False) for number, topic in enumerate(topics)]
    for start in range(0, len(messages), 500):
        multiple([*messages[start : start + 500]], "127.0.0.1", port)
