"""Clients that send their token only when they are challenged, or only in the URL."""

import shutil
import subprocess
import urllib.request
from pathlib import Path

import httpx
import pytest

from tests.cli.processes import PATIENCE_S
from tests.secure import secure_cloud

JARS = Path("/usr/share/java")
JENA = """
import java.net.URI;
import org.apache.jena.http.auth.AuthEnv;
import org.apache.jena.sparql.exec.http.*;

public class Client {
    public static void main(String[] given) {
        AuthEnv.get().registerUsernamePassword(URI.create(given[0]), "me", given[1]);
        UpdateExecutionHTTP.service(given[0]).update("INSERT DATA { <urn:a> <urn:b> 1 }").execute();
        AuthEnv.get().clearActiveAuthentication();
        System.out.println(QueryExecutionHTTP.service(given[0]).query("ASK { ?s ?p 1 }").ask());
    }
}
"""


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with secure_cloud(tmp_path_factory.mktemp("secure"), peers=1, http_port=0) as cloud:
        yield cloud


@pytest.fixture
def http(cloud):
    with httpx.Client(base_url=cloud.url, verify=cloud.https_context(), trust_env=False) as client:
        yield client


def run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_anyauth(cloud):
    curl = "curl", "-s", "--noproxy", "*", "--cacert", cloud.ca, "--anyauth", "-w", "%{http_code}"
    post = f"{cloud.url}/events?source=s", "-H", "Content-Type: text/turtle", "--data-binary", "@-"
    body = "#" * 200_000 + "\n<urn:s> <urn:p> 'curl' ."
    assert run(*curl, "-u", f"me:{cloud.foreign_token()}", *post, stdin=body).endswith("401")
    assert run(*curl, "-u", f"me:{cloud.token()}", *post, stdin=body).endswith("200")
    asking = f"{cloud.url}/sparql", "-G", "--data-urlencode", "query=ASK { ?s ?p 'curl' }"
    assert "true" in run(*curl, "-u", f"me:{cloud.token('read')}", *asking)


def test_urllib(cloud):
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    passwords.add_password(None, cloud.url, "me", cloud.token("read"))
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=cloud.https_context()),
        urllib.request.HTTPBasicAuthHandler(passwords),
    )
    with opener.open(f"{cloud.url}/status", timeout=PATIENCE_S) as answer:
        assert answer.status == 200


@pytest.mark.long
@pytest.mark.skipif(not (JARS / "jena-arq.jar").exists(), reason="needs libapache-jena-java")
def test_jena(cloud, tmp_path):
    store = tmp_path / "trusted"
    keeping = "-keystore", store, "-storepass", "unused"
    run("keytool", "-importcert", "-noprompt", "-file", cloud.ca, *keeping)
    (tmp_path / "Client.java").write_text(JENA)
    lacking = tmp_path / "xerces/impl/xpath/regex/message.properties"  # Debian's build needs one
    lacking.parent.mkdir(parents=True)
    lacking.touch()
    trusting = f"-Djavax.net.ssl.trustStore={store}", "-Djavax.net.ssl.trustStorePassword=unused"
    client = tmp_path / "Client.java", f"{cloud.url}/sparql", cloud.token()
    assert run("java", "-cp", f"{tmp_path}:{JARS}/*", *trusting, *client) == "true\n"


@pytest.mark.parametrize(
    ("headers", "schemes"),
    [
        ({}, ["Basic", "Bearer"]),
        ({"user-agent": "ApacheJena/5.2.0"}, ["Basic"]),
        ({"sec-fetch-site": "same-origin"}, ["Bearer"]),
    ],
)
def test_what_is_offered(http, headers, schemes):
    offered = http.get("/status", headers=headers).headers.get_list("www-authenticate")
    assert offered == [f'{scheme} realm="eventcloud"' for scheme in schemes]


def test_a_cloudevents_sender_asks_first_and_has_its_token_in_the_url(cloud, http):
    asked = http.options("/events", headers={"WebHook-Request-Origin": "sender.example"})
    assert asked.headers.get("webhook-allowed-origin") == "sender.example"
    event = {"content": "<urn:s> <urn:p> 'sent' .", "headers": {"content-type": "text/turtle"}}
    for token, status in ("", 401), (cloud.token("read"), 403), (cloud.token("write"), 200):
        parameters = {"source": "sender", "access_token": token}
        assert http.post("/events", params=parameters, **event).status_code == status
