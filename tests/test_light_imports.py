"""Clients and the command line's help load no column library."""

import subprocess
import sys

PROGRAM = """
import sys, eventcloud
with eventcloud.connect(sys.argv[1]) as cloud:
    alerts = cloud.subscriber().subscribe("SELECT ?v { ?o <urn:light> ?v FILTER(?v > 3) }")
    cloud.publisher("light").publish("[] <urn:light> 4 .", format="turtle")
    assert alerts.receive(30).bindings
    hourly = "SELECT (COUNT(*) AS ?n) { ?o <urn:light> ?v }"
    cloud.subscriber().subscribe(hourly, window="1h", vocabulary=True)
    assert len(list(cloud.putget().query("SELECT ?v { ?o <urn:light> ?v }"))) == 1
"""


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_the_proxies_and_the_help_import_neither_numpy_nor_pyarrow(shared_cloud):
    for arguments in ("-c", PROGRAM, shared_cloud.address), ("-m", "eventcloud", "--help"):
        modules = imported_by(*arguments)
        assert "eventcloud.errors" in modules
        assert not modules & {"numpy", "pyarrow"}, arguments[0]
