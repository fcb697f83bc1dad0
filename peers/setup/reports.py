"""Remembers what the processes that run declared bridges have lately said of them.

It runs on the leader of the zone at the origin. Nothing is logged, as each says it again every
second.
"""

import trio

from eventcloud.peers.dispatch import serves
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.wire.messages.setup import GetBridgeReports, ReportBridges

_KEPT_S = 5.0


class BridgeReportService(LeaderService):
    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._reports: dict[str, tuple[float, ReportBridges]] = {}

    @serves(ReportBridges)
    async def _take(self, report: ReportBridges) -> None:
        self._reports = self._recent() | {report.runner: (trio.current_time(), report)}

    @serves(GetBridgeReports)
    async def _list(self, _: GetBridgeReports) -> list[ReportBridges]:
        return [report for _, report in self._recent().values()]

    def _recent(self) -> dict[str, tuple[float, ReportBridges]]:
        since = trio.current_time() - _KEPT_S
        return {runner: each for runner, each in self._reports.items() if each[0] > since}
