"""A gateway as a real process."""

import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

import httpx

from tests.cli.processes import PATIENCE_S, CommandLine


@dataclass
class RunningGateway:
    process: Popen
    address: str
    url: str
    log: Path
    http: httpx.Client
    """Takes paths, such as "/sparql"."""


@contextmanager
def running_gateway(cloud_address, folder, *flags, listen="127.0.0.1:0", verify=False):
    """With --keys among the flags, `verify` is an SSL context that trusts the cloud's CA."""
    log = folder / f"gateway-{uuid.uuid4().hex}.log"
    with CommandLine(cloud_address, folder) as command_line, log.open("w") as stderr:
        process = command_line.start("gateway", "--listen", listen, *flags, stderr=stderr)
        words = process.stdout.readline().split()
        assert words[:1] == ["ready"], log.read_text()
        url = f"{'https' if verify else 'http'}://{words[3]}"
        with httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False, verify=verify) as http:
            yield RunningGateway(process, words[3], url, log, http)
    assert "Traceback" not in log.read_text(), log.read_text()
