from tests.cli.processes import CommandLine, wait_until
from tests.peers.test_processes import Cluster
from tests.proxies.gateway.running import running_gateway


def test_healthz_follows_the_majority(tmp_path):
    with CommandLine("", tmp_path) as command_line:
        cluster = Cluster(command_line)
        cluster.found(3)
        with running_gateway(command_line.address, tmp_path) as gateway:

            def status():
                return gateway.http.get("/healthz").status_code

            cluster.kill(0)
            wait_until(lambda: status() == 200)
            cluster.kill(1)
            assert [status(), status()] == [503, 503]
            cluster.start(1)
            wait_until(lambda: status() == 200)
