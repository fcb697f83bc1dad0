"""Real brokers on loopback, and what their users' own programs would do with them."""

import asyncio
import getpass
import os
import queue
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from eventcloud.wire.security.keys import PEER_CERTIFICATE, PEER_KEY
from tests.cli.processes import PATIENCE_S, wait_until

PASSWORD = "correct horse"


class Server:
    """With `keys`, a folder that has a certificate, it wants TLS and a password.

    `extra` is more of its configuration; for NATS, of its `jetstream` block.
    """

    def __init__(self, folder, keys=None, extra=""):
        self.path = shutil.which(self.program, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if not self.path:
            pytest.skip(f"{self.program} is not installed")
        self.library = pytest.importorskip(self.module)
        self.folder, self.keys, self.extra = folder, keys, extra
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.config = folder / f"{self.program}.conf"
        self.config.write_text(self.settings())

    def __enter__(self):
        with open(self.folder / f"{self.program}.log", "a") as log:
            self.process = subprocess.Popen([self.path, "-c", self.config], stdout=log, stderr=log)
        wait_until(self._listens)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def restart(self):
        self.__exit__()
        self.__enter__()

    def _listens(self):
        assert self.process.poll() is None, (self.folder / f"{self.program}.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def url(self, topic):
        """Topics are given in MQTT's spelling."""
        start = f"{self.tls_scheme}://ada@" if self.keys else f"{self.scheme}://"
        return f"{start}127.0.0.1:{self.port}/{self.spelled(topic)}"


class Mosquitto(Server):
    program, module, scheme, tls_scheme = "mosquitto", "paho.mqtt.client", "mqtt", "mqtts"

    def spelled(self, topic):
        return topic

    def settings(self):
        text = f"""user {getpass.getuser()}
persistence true
persistence_location {self.folder}/
max_queued_messages 0
max_packet_size 100000
set_tcp_nodelay true
{self.extra}
listener {self.port} 127.0.0.1
"""
        if not self.keys:
            return text + "allow_anonymous true\n"
        if not shutil.which("mosquitto_passwd"):
            pytest.skip("mosquitto_passwd is not installed")
        passwords = self.folder / "passwords"
        passwords.write_text(f"ada:{PASSWORD}\n")
        subprocess.run(["mosquitto_passwd", "-U", passwords], check=True)
        tls = f"certfile {self.keys}/{PEER_CERTIFICATE}\nkeyfile {self.keys}/{PEER_KEY}\n"
        return f"{text}{tls}password_file {passwords}\n"

    @contextmanager
    def _client(self):
        client = self.library.Client(self.library.CallbackAPIVersion.VERSION2)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            yield client
        finally:
            client.disconnect()

    def publish(self, messages, retain=False):
        with self._client() as client:
            for sent in [client.publish(*message, 1, retain) for message in messages]:
                sent.wait_for_publish(PATIENCE_S)

    def waiting_for(self, session, last_topic):
        """The topics of what a session has queued, up to the first on `last_topic`."""
        heard = queue.Queue()
        client = self.library.Client(self.library.CallbackAPIVersion.VERSION2, session, False)
        client.on_message = lambda _, __, each: heard.put(each.topic)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            return [*iter(lambda: heard.get(timeout=PATIENCE_S), last_topic), last_topic]
        finally:
            client.disconnect()

    @contextmanager
    def listening(self, topic):
        """Gives a function that waits for so many more messages."""
        heard, subscribed = queue.Queue(), threading.Event()
        with self._client() as client:
            client.on_message = lambda _, __, each: heard.put((each.topic, each.payload.decode()))
            client.on_subscribe = lambda *_: subscribed.set()
            client.subscribe(topic, 1)
            assert subscribed.wait(PATIENCE_S)
            yield lambda count: [heard.get(timeout=PATIENCE_S) for _ in range(count)]


class Nats(Server):
    program, module, scheme, tls_scheme = "nats-server", "nats", "nats", "tls+nats"

    def spelled(self, topic):
        return topic.translate(str.maketrans("/+#", ".*>"))

    def settings(self):
        text = f"""listen: "127.0.0.1:{self.port}"
max_payload: 100000
jetstream {{ store_dir: "{self.folder}", {self.extra} }}
"""
        if not self.keys:
            return text
        return f"""{text}authorization {{ user: ada, password: "{PASSWORD}" }}
tls {{ cert_file: "{self.keys}/{PEER_CERTIFICATE}", key_file: "{self.keys}/{PEER_KEY}" }}
"""

    def __enter__(self):
        super().__enter__()
        if not self.keys:
            self.run(lambda streams: streams.add_stream(name="ALL", subjects=["t.>"]))
        return self

    def run(self, work):
        async def connected():
            client = await self.library.connect(f"nats://127.0.0.1:{self.port}")
            try:
                return await work(client.jetstream())
            finally:
                await client.close()

        with ThreadPoolExecutor() as thread:  # the caller's may be running trio
            return thread.submit(asyncio.run, connected()).result()

    def publish(self, messages):
        async def work(streams):
            sent = [await streams.publish_async(self.spelled(t), data) for t, data in messages]
            await asyncio.gather(*sent)

        self.run(work)

    @contextmanager
    def listening(self, topic):
        heard = []

        def more(count):
            async def work(streams):
                reader = await streams.subscribe(self.spelled(topic), ordered_consumer=True)
                return [await reader.next_msg(PATIENCE_S) for _ in range(len(heard) + count)]

            heard[:] = self.run(work)
            return [(each.subject, each.data.decode()) for each in heard[-count:]]

        yield more
