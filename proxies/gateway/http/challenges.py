"""The challenges that go with a 401, for clients that send their token only when asked."""

from starlette.datastructures import Headers

_BASIC = 'Basic realm="eventcloud"'
_BEARER = 'Bearer realm="eventcloud"'
_JENAS_AGENTS = "ApacheJena", "Java-http-client"


def challenges_for(request: Headers) -> list[str]:
    """One for each WWW-Authenticate header: Jena cannot read two in one."""
    if "sec-fetch-site" in request or "origin" in request:
        # Offered Basic, a browser would open its password box, remember the answer, and send it
        # with requests that other sites cause.
        return [_BEARER]
    if request.get("user-agent", "").startswith(_JENAS_AGENTS):
        # Offered both, Jena takes Bearer, and gives up although it has a password.
        return [_BASIC]
    return [_BASIC, _BEARER]
