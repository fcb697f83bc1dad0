"""Statuses of a cloud in trouble. Getting a real cloud into it takes many seconds."""

from eventcloud.proxies.admin.operations import _verdict_json
from eventcloud.wire.messages.verdicts import Finding, Verdict

BARRED_AT = "2026-01-01T00:00:01"
_FIRST_SEEN_MS = 1_767_225_600_000


def with_first_peer_barred(status, address, details):
    """The second and third peers are the witnesses, a second apart, of the two `details`."""
    (cheat, *others), zone = status["peers"], status["zones"][0]["id"]
    findings = tuple(
        Finding(cheat["id"], witness["id"], zone, "data", detail, _FIRST_SEEN_MS + 1000 * place)
        for place, (witness, detail) in enumerate(zip(others, details, strict=True))
    )
    verdict = Verdict(cheat["id"], address, zone, (0, 0, 0, 0), findings)
    peers = [cheat | {"up": False}, *others]
    return status | {"healthy": False, "peers": peers, "barred": [_verdict_json(verdict)]}


def with_problems(status, failure):
    """A broken link between the first two peers, and a task that fails on the third."""
    first, second, third = (peer["id"] for peer in status["peers"])
    problems = [
        {"kind": "link", "message": f"the link to {second} is broken", "peers": [first, second]},
        {"kind": "task", "message": f"a task fails: {failure}", "peers": [third]},
    ]
    return status | {"healthy": False, "state": "degraded", "problems": problems}
