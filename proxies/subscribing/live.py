"""A live query as a program sees it: a query's result, and then each change to that result."""

from eventcloud.proxies.connection import styles
from eventcloud.proxies.connection.arguments import check_timeout
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.connection.styles import operation
from eventcloud.proxies.subscribing.difference import Difference
from eventcloud.proxies.subscribing.live_runner import LiveQueryRunner


class LiveQueryBase(styles.Receiver):
    """The one definition of `LiveQuery` and `AsyncLiveQuery`."""

    def __init__(self, session: Session, runner: LiveQueryRunner) -> None:
        super().__init__(session)
        self._runner = runner

    @operation
    async def receive(self, timeout: float | None = None) -> Difference:
        """The whole result the first time, and then how it has changed; or `TimeoutError`."""
        check_timeout(timeout)
        while not (difference := self._runner.take()):
            await self._run(self._runner.wait, timeout)
        return difference

    @operation
    async def close(self) -> None:
        """Stops following the query."""
        await self._leave(None)

    @property
    def _closed(self) -> bool:
        return self._runner.closed

    async def _leave(self, error: BaseException | None) -> None:
        if not self._closed:
            await self._run(self._runner.close)


class LiveQuery(LiveQueryBase, styles.BlockingReceiver[Difference]):
    """A query that is kept up to date. Iterating gives its differences until it is closed."""


class AsyncLiveQuery(LiveQueryBase, styles.AsyncReceiver[Difference]):
    """`LiveQuery`, for trio and asyncio."""
