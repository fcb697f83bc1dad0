"""An entry peer's part in reading a graph as it was. A graph beyond the token's has no past."""

from eventcloud.geometry.points import name_point
from eventcloud.peers.access.graphs import prefixes_of, reaches
from eventcloud.peers.matching.version_barrier import VersionBarrier
from eventcloud.peers.overlay.router import Router, give_up
from eventcloud.peers.quads.tables.versions import find_in_unwritten
from eventcloud.wire.messages.past import FindVersion, ListVersions
from eventcloud.wire.security.tokens import Grant


async def list_versions(
    router: Router, request: ListVersions, grant: Grant | None
) -> list[tuple[int, int, str]]:
    if not reaches(prefixes_of(grant), request.graph):
        return []
    return await router.ask(name_point(request.graph), request)


async def find_version(router: Router, request: FindVersion, grant: Grant | None) -> int:
    if not reaches(prefixes_of(grant), request.graph):
        return find_in_unwritten(request)
    version = await router.ask(name_point(request.graph), request)
    # A version is numbered before it is indexed, and an earlier one may be the slower.
    await VersionBarrier(router).wait_for_spans([(request.graph, 1, version + 1)], give_up)
    return version
