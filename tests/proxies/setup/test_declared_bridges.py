"""Declared bridges on real brokers, and the guide's site."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import eventcloud
from tests.cli.processes import CommandLine, wait_until
from tests.proxies.bridges.servers import Mosquitto, Nats

GUIDE = Path(__file__).parents[3] / "docs/guides/devices.md"
TEMPLATE = """<urn:{topic.2}> <urn:v> "{v}"^^xsd:integer ; <urn:at> "{received}"^^xsd:dateTime ."""
SHAPE = "[] sh:targetSubjectsOf <urn:v> ; sh:property [ sh:path <urn:v> ; sh:maxInclusive 10 ] ."


def site(url, template=TEMPLATE, more=""):
    return f"""[templates]\nt = '{template}'\n[shapes.s]\nshapes = "{SHAPE}"\nsources = "t*"
[bridges.in]\nfrom = "{url}"\ntemplate = "t"\n{more}"""


def values(cloud):
    return sorted(int(quad[2]) for quad in cloud.putget().get(predicate="urn:v"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.mark.parametrize("kind", [Mosquitto, Nats])
def test_bad_messages_become_dead_letters_and_are_retried_once_mended(cloud, cli, kind):
    with kind(cli.folder) as broker:
        url, topic = broker.url("t/+"), f"t/{cli.name}"
        assert cloud.apply(site(url, more='each = "all"'))[-1]["notes"] == ["it is running"]
        payloads = (
            b'{"all": [{"v": 1}, {"v": "2 cm"}, {"v": 30}, {"v": 4}]}',
            b"offline",
            b'{"all": [{"v": 5}]}',
        )
        broker.publish([(topic, each) for each in payloads])
        wait_until(
            lambda: [each["topic"] for each in cloud.dead_letters()] == [broker.spelled(topic)] * 3
        )
        assert values(cloud) == [1, 4, 5]
        assert {
            (each["reason"].split(";")[0], each["payload"].encode())
            for each in cloud.dead_letters()
        } == {
            ("element 1: {v}: '2 cm' is not an xsd:integer", payloads[0]),
            (
                f"it breaks the shapes 's': <urn:v> of <urn:{cli.name}>: 30 is not at most 10",
                payloads[0],
            ),
            ("'offline' is no JSON object, and the template reads {v}", payloads[1]),
        }
        assert cloud.sources(broker.spelled(topic))[0]["rejected"] == 3
        wait_until(lambda: re.search(r"\nin +running +3 +3 ", cli("status").stdout))

        mended = TEMPLATE.replace("{v}", "{= SUBSTR(STR({v}), 1, 1)}")
        cloud.apply(site(url, mended, 'each = "all"'))
        assert cloud.retry_dead_letters()["published"] == 2
        assert [each["payload"] for each in cloud.dead_letters()] == ["offline"]
        broker.publish([(topic, b'{"all": [{"v": 60}]}')])
        wait_until(lambda: values(cloud) == [1, 2, 3, 4, 5, 6])


def test_a_bridge_by_hand_takes_a_file_and_so_does_its_retry(cloud, cli):
    with Mosquitto(cli.folder) as broker:
        template = cli.file("t.ttl", '[] <urn:v> "{payload}"^^xsd:integer .')
        cli.serve(
            "bridge", "--from", broker.url("t/+"), "--to", cloud.address, "--template", template
        )
        broker.publish([("t/1", b"ON"), ("t/1", b"7")])
        wait_until(lambda: values(cloud) == [7] and cloud.dead_letters())
    assert "give --template" in cli("dead-letters", "--retry").stderr
    cli(
        "dead-letters",
        "--retry",
        "--template",
        cli.file("t.ttl", '[] <urn:v> {= IF({payload} = "ON", 1, 0)} .'),
    )
    assert values(cloud) == [1, 7]


def test_a_broker_that_has_only_mqtt_3(cloud, cli):
    class OldBroker(Nats):
        def settings(self):
            return f'{super().settings()}server_name: old\nmqtt {{ listen: "127.0.0.1:{port}" }}\n'

    from paho.mqtt.publish import single

    def send(value, **options):
        single("t/old", json.dumps({"v": value}), 1, hostname="127.0.0.1", port=port, **options)

    port = free_port()
    with OldBroker(cli.folder):
        send(1, retain=True)
        url = f"mqtt://127.0.0.1:{port}"
        out = f'[bridges.out]\nto = "{url}/out"\nquery = "ASK {{ ?s <urn:v> 3 }}"\n'
        back = f'[bridges.back]\nfrom = "{url}/out"\nsource = "back"\n'
        cloud.apply(site(f"{url}/t/+", more=out + back))
        send(2)
        wait_until(lambda: values(cloud) == [1, 2])
        cloud.apply(site(f"{url}/t/+", more='missing = "none"'))  # which starts it anew
        send(3)
        wait_until(lambda: values(cloud) == [1, 2, 3] and cloud.sources("back"))


def test_another_process_takes_a_bridge_over(tmp_path):
    with (
        Mosquitto(tmp_path) as broker,
        eventcloud.local(peers=1) as cloud,
        CommandLine(cloud.address, tmp_path) as cli,
    ):
        assert "not running" in cloud.apply(site(broker.url("t/+")))[-1]["notes"][0]
        first, _ = cli.serve("bridge", "--all", "--allow-host", "127.0.0.1")
        wait_until(lambda: cloud.status()["bridges"][0]["state"] == "running")
        cli.serve("bridge", "--all", "--allow-host", "127.0.0.1")
        first.kill()
        broker.publish([("t/1", b'{"v": 1}')])
        wait_until(lambda: values(cloud) == [1])
        broker.__exit__()
        wait_until(lambda: cloud.status()["bridges"][0]["state"] == "retrying")


def test_the_guides_site_comes_back_by_itself_with_no_reading_lost(tmp_path):
    path = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    if not (mosquitto := shutil.which("mosquitto", path=path)):
        pytest.skip("mosquitto is not installed")
    publish = pytest.importorskip("paho.mqtt.publish")
    ports = {usual: str(free_port()) for usual in ("1883", "8099", "7600")}
    for file in GUIDE.parents[1].glob("site/*.*"):
        text = re.sub(r"\b(1883|8099)\b", lambda port: ports[port[0]], file.read_text())
        (tmp_path / file.name).write_text(text + "user root\n" * (file.suffix == ".conf"))
    guide = GUIDE.read_text()
    up = re.search(r"^eventcloud (up [^#&\n]*)", guide, re.M)[1].split()
    shown = re.findall(r"mosquitto_pub .*-t (\S+) -m '(.*)'", guide)

    def send(messages):
        publish.multiple([(*each, 1, False) for each in messages], "localhost", int(ports["1883"]))

    def readings(numbers):
        return [
            (
                f"parking/{n % 7}",
                json.dumps(
                    {"ts": 1767225600 + n, "data": {"occupancy": {"value": 1, "capacity": 4}}}
                ),
            )
            for n in numbers
        ]

    def start(*command, **streams):
        process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, text=True, **streams))
        stack.callback(process.kill)
        return process

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("localhost", int(ports["1883"]))) == 0

    def start_broker():
        process = start(mosquitto, "-c", "mosquitto.conf", stderr=subprocess.DEVNULL)
        wait_until(is_listening)
        return process

    with ExitStack() as stack, CommandLine(f"127.0.0.1:{ports['7600']}", tmp_path) as cli:
        up += "--port", ports["7600"], "--http-port", "0"
        broker, (cloud, _) = start_broker(), cli.serve(*up)
        receiver = start(
            sys.executable, "receiver.py", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert "it is running" in cli("apply", "site.toml").stdout
        send(shown)
        alert = json.loads(receiver.stdout.readline())["bindings"][0]
        assert (alert["sensor"]["value"], alert["percent"]["value"]) == ("urn:sensor:north", "97.5")
        wait_until(lambda: len(cli.json("dead-letters", "--json")) == 2)
        assert all(each["reason"][:40] in guide for each in cli.json("dead-letters", "--json"))

        children = Path(f"/proc/{cloud.pid}/task").glob("*/children")
        pids = cloud.pid, *(int(pid) for each in children for pid in each.read_text().split())
        send(readings(range(300)))
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        cloud.wait()
        sent_at, saved = time.time(), tmp_path / "mosquitto.db"
        wait_until(lambda: saved.exists() and saved.stat().st_mtime > sent_at + 0.1)
        broker.kill()
        broker.wait()
        start_broker()
        send(
            [*readings(range(300, 400)), (shown[0][0], shown[0][1].replace('"ts": 17', '"ts": 18'))]
        )
        cli.serve(*up)
        assert '"97.5"' in receiver.stdout.readline()
        wait_until(lambda: cli.count("-p", "a", "-o", "sosa:Observation") == 402)
        assert cli("apply", "-", "--prune", stdin=cli("export").stdout).stderr == "no changes\n"


def test_a_restored_copy_takes_no_messages_until_it_is_told_to(tmp_path):
    with (
        Mosquitto(tmp_path) as broker,
        eventcloud.local(peers=1, allow_hosts=["127.0.0.1"]) as copy,
    ):
        with eventcloud.local(peers=1, allow_hosts=["127.0.0.1"]) as original:
            original.apply(declared := site(broker.url("t/+")))
            original.backup(tmp_path / "backup")
            copy.restore(tmp_path / "backup")
            for value in range(6):
                broker.publish([("t/a", b'{"v": %d}' % value)])
                time.sleep(0.25)  # as long as the copy would take to connect
            wait_until(lambda: values(original) == list(range(6)))
        broker.publish([("t/a", b'{"v": 9}')])
        assert copy.apply(declared)[0]["notes"] == ["it is running"]
        wait_until(lambda: 9 in values(copy))
