"""Five real peers, each in a network namespace of its own, with the links between them cut."""

import os
import shutil
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import combinations, pairwise
from pathlib import Path

import pytest

import eventcloud
from tests.cli.processes import CommandLine, wait_until

PEERS = 5
MOST_DELAY_S = 10
CUT_S = 20
NETWORK = "198.18.15"  # of the range set aside for tests


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options)


class Namespaces:
    """Hosts 1 to 5 on one bridge. That is in the clients' namespace, 0, with the tracker."""

    def __init__(self, cleanup, folder):
        self.names = [f"eventcloud-{uuid.uuid4().hex[:8]}-{n}" for n in range(PEERS + 1)]
        self._cleanup, self._folder = cleanup, folder
        for host, name in enumerate(self.names):
            run("ip", "netns", "add", name)
            cleanup.callback(run, "ip", "netns", "delete", name)
            self._ip(host, "link set lo up")
        self._ip(0, "link add name hub type bridge")
        self._bring_up(0, "hub")
        for host in range(1, PEERS + 1):
            self._ip(0, f"link add port{host} type veth peer name eth0 netns {self.names[host]}")
            self._ip(0, f"link set port{host} master hub up")
            self._bring_up(host, "eth0")

    def _ip(self, host, command):
        run("ip", "-n", self.names[host], *command.split())

    def _bring_up(self, host, device):
        self._ip(host, f"address add {ip_of(host)}/24 dev {device}")
        self._ip(host, f"link set dev {device} up")

    def within(self, host):
        return "ip", "netns", "exec", self.names[host]

    def serve(self, host, *arguments):
        log = self._cleanup.enter_context((self._folder / f"{host}.log").open("w"))
        command = *self.within(host), sys.executable, "-P", "-m", "eventcloud", *arguments
        listen = "--listen", address_of(host), "--insecure"
        process = subprocess.Popen([*command, *listen], stdout=subprocess.PIPE, stderr=log)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        assert process.stdout.readline().startswith(b"ready"), Path(log.name).read_text()


def ip_of(host):
    return f"{NETWORK}.{10 + host}"


def address_of(host):
    return f"{ip_of(host)}:7600"


@pytest.mark.long
@pytest.mark.timeout(900)
def test_five_real_peers_work_on_through_cut_links(tmp_path):
    if os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("nft")):
        pytest.skip("needs root, ip and nft, to make network namespaces and cut links")
    with ExitStack() as cleanup:
        try:
            hosts = Namespaces(cleanup, tmp_path)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr}")
        hosts.serve(0, "tracker")
        for host in range(1, PEERS + 1):
            place = "--tracker", address_of(0), "--data", tmp_path / f"peer-{host}"
            hosts.serve(host, "peer", *place, *["--create"] * (host == 1))
        clients = *hosts.within(0), sys.executable, "-m", __spec__.name, tmp_path, *hosts.names
        root = Path(__file__).parents[3]
        subprocess.run(clients, check=True, cwd=root)
    assert "other peers relay" in (log := (tmp_path / "1.log").read_text())
    assert "barred" not in log


# The rest runs in the clients' namespace


class Traffic:
    """Through one entry peer: publishes, awaits the notification and queries, over and over."""

    def __init__(self, host):
        self.host, self.delays_s, self.is_over = host, [], False

    def run(self):
        value = f"<urn:value:{self.host}>"
        query = f"SELECT ?v {{ ?s {value} ?v }}"
        with eventcloud.connect(address_of(self.host)) as cloud, ExitStack() as stack:
            subscription = cloud.subscriber().subscribe(query)
            sources = [stack.enter_context(cloud.publisher(f"s{self.host}-{n}")) for n in range(4)]
            while not self.is_over:
                number, began = len(self.delays_s), time.monotonic()
                event = f'<urn:s:{number}> {value} "{number}" <urn:event:{self.host}:{number}> .'
                sources[number % len(sources)].publish(event, format="nquads").wait()
                (row,) = subscription.receive(60).to_json()["bindings"]
                assert row["v"]["value"] == str(number)
                assert len(list(cloud.putget().query(query))) == number + 1
                self.delays_s.append(time.monotonic() - began)
                time.sleep(0.2)


def drop(names, routes, verdict="drop"):
    """Each host drops what comes to it over the routes, and nothing else."""
    for host in range(1, PEERS + 1):
        senders = [ip_of(one) for one, other in routes if other == host]
        rules = "".join(f"ip saddr {sender} {verdict}; " for sender in senders)
        chain = f"chain input {{ type filter hook input priority 0; {rules}}}"
        script = f"flush ruleset\ntable ip cuts {{\n{chain}\n}}\n"
        run("ip", "netns", "exec", names[host], "nft", "-f", "-", input=script)


def both_ways(pairs):
    return [route for pair in pairs for route in (pair, pair[::-1])]


def named_links(command_line):
    lines = [line for line in command_line("status").stdout.splitlines() if "the link" in line]
    return {tuple(h for h in range(1, PEERS + 1) if address_of(h) in line) for line in lines}


def cut_links_under_traffic(folder, *names):
    hosts = range(1, PEERS + 1)
    all_but_a_chain = [pair for pair in combinations(hosts, 2) if pair not in pairwise(hosts)]
    cuts = [
        (both_ways([(1, 2)]), "drop"),
        ([(3, 1)], "drop"),
        ([(1, 4), (2, 5), (4, 3)], "drop"),
        (both_ways([(1, 5)]), "tcp flags != rst reject with tcp reset"),
        (both_ways(all_but_a_chain), "drop"),
    ]
    flows = [Traffic(host) for host in hosts]
    with CommandLine(address_of(1), folder) as command_line, ThreadPoolExecutor(PEERS) as threads:
        wait_until(lambda: command_line.json("status", "--json")["healthy"])
        running = [threads.submit(flow.run) for flow in flows]
        try:
            wait_until(lambda: all(f.delays_s for f in flows) or any(r.done() for r in running))
            for routes, verdict in cuts:
                before = [len(flow.delays_s) for flow in flows]
                drop(names, routes, verdict)
                time.sleep(CUT_S)
                named = named_links(command_line)
                during = [flow.delays_s[n:] for flow, n in zip(flows, before, strict=True)]
                longest_s = max(max(each, default=CUT_S) for each in during)
                print(f"cut {routes}: rounds {list(map(len, during))}, longest {longest_s:.1f} s")
                assert all(sum(each) + 0.2 * len(each) > MOST_DELAY_S for each in during)
                assert named == {tuple(sorted(route)) for route in routes}
                drop(names, [])
                wait_until(lambda: command_line.json("status", "--json")["healthy"])
        finally:
            drop(names, [])
            for flow in flows:
                flow.is_over = True
            for each in running:
                each.result()
    assert max(max(flow.delays_s) for flow in flows) <= MOST_DELAY_S


if __name__ == "__main__":
    cut_links_under_traffic(*sys.argv[1:])
