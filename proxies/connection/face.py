"""What the asynchronous proxies have in common."""

from collections.abc import Generator
from typing import Any, Self


class AsyncFace:
    """Awaiting a proxy opens it and gives it back. Otherwise it opens when it is first used."""

    def __await__(self) -> Generator[Any, None, Self]:
        return self._opened().__await__()

    async def _opened(self) -> Self:
        return self
