"""What a `Cloud` or an `AsyncCloud` offers for inspecting and operating the cloud as a whole.

Most methods import their work when first called, so that a program that only publishes starts fast.
"""

from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eventcloud.durations import Duration, parse_age, seconds_in
from eventcloud.proxies.admin import dead_letters as letters
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection import styles
from eventcloud.proxies.connection.arguments import as_path, check_type
from eventcloud.proxies.connection.inputs import RdflibQuad, TermLike, rdflib_quads, term_of
from eventcloud.proxies.connection.locating import (
    KeysPath,
)
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.connection.styles import operation
from eventcloud.rdf.terms import DEFAULT_GRAPH

if TYPE_CHECKING:
    from eventcloud.proxies.admin.keys import Revoked
    from eventcloud.proxies.contexts.declaration import Declared
    from eventcloud.proxies.offline.folder import FolderPath
    from eventcloud.proxies.signing.keys import Keys
    from eventcloud.proxies.subscribing.dry_run import DryRun


class CloudOperations(styles.ApiObject):
    def __init__(self, session: Session, keys: KeysPath | None) -> None:
        super().__init__(session)
        self._keys = keys

    @operation
    async def status(self) -> dict[str, Any]:
        """The cloud's peers, zones and health, as `eventcloud status --json` prints them."""
        return await self._run(operations.status, self._session)

    @operation
    async def subscriptions(self) -> list[dict[str, Any]]:
        """Every subscription, as `eventcloud subscriptions --json` prints them."""
        return await self._run(operations.subscriptions, self._session)

    @operation
    async def why(self, name: str) -> dict[str, Any]:
        """Why a subscription does not fire: the `causes` in words, and the facts behind them."""
        from eventcloud.proxies.subscribing.why import why

        return await self._run(why, self._session, name)

    @operation
    async def match(
        self, /, query: str, data: "str | bytes | PathLike[str]", **options: Any
    ) -> "DryRun":
        """A `DryRun` of a subscription, with the cloud's graphs, context and templates."""
        from eventcloud.proxies.subscribing.dry_run import dry_run_in

        return await self._run(dry_run_in, self._session, query, data, **options)

    @operation
    async def recompute(
        self, name: str, start: datetime | str, end: datetime | str, *, force: bool = False
    ) -> dict[str, Any]:
        """Evaluates a `publish_as` window again over what is stored, and replaces its results.

        Returns how many were `replaced`, `added`, `removed` and `unchanged`. Those whose events may
        have expired are `kept`, unless `force` is set.
        """
        from eventcloud.proxies.subscribing.recompute import recompute

        return await self._run(recompute, self._session, name, start, end, force)

    @operation
    async def sources(
        self, pattern: str | None = None, *, after: str | None = None, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """The named sources, each with its `name`, `sequence`, `last_time`, `rate` and `rejected`.

        In a `pattern`, * stands for any text. A page has up to `limit`, whose names follow `after`.
        """
        return await self._run(operations.sources, self._session, pattern, after, limit)

    @operation
    async def apply(
        self, file: "str | PathLike[str]", *, dry_run: bool = False, prune: bool = False
    ) -> list[dict[str, Any]]:
        """Makes the cloud match a site's file, given as a path or as TOML. Returns the differences.

        With `prune`, what the file does not name is removed. With `dry_run`, nothing is changed.
        """
        from eventcloud.proxies.setup.applying import apply
        from eventcloud.proxies.setup.site_file import SiteFile

        if isinstance(file, str) and (not file or "\n" in file or "=" in file):
            site = SiteFile.of_bytes([file.encode(errors="surrogatepass")], "the text", Path.cwd())
        else:
            site = SiteFile.read(as_path("file", file))
        return await self._run(apply, self._session, site, dry_run=dry_run, prune=prune)

    @operation
    async def export(self) -> str:
        """The cloud's set-up as TOML for `apply`, with all text in place and no secrets."""
        from eventcloud.proxies.setup.exporting import export

        return await self._run(export, self._session)

    @operation
    async def dead_letters(
        self, source: str | None = None, *, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """What was rejected, oldest first. `source` is a pattern, and `limit` keeps the newest."""
        check_type("source", source, str | None, "a source's name, or a pattern")
        return await self._run(letters.dead_letters, self._session, source, limit)

    @operation
    async def retry_dead_letters(
        self, source: str | None = None, *, template: "str | PathLike[str] | None" = None
    ) -> dict[str, Any]:
        """Publishes those that now pass. Returns how many were `published`, and those `remaining`.

        A `template` takes the place of whatever their bridge read the messages with.
        """
        from eventcloud.proxies.admin.retrying import retry
        from eventcloud.proxies.publishing.lifting import local_template

        check_type("source", source, str | None, "a source's name, or a pattern")
        chosen = None if template is None else local_template(template, None) or str(template)
        return await self._run(retry, self._session, source, chosen)

    @operation
    async def discard_dead_letters(self, source: str | None = None) -> int:
        """Deletes all dead letters, or those of some sources, and returns how many."""
        check_type("source", source, str | None, "a source's name, or a pattern")
        return await self._run(letters.discard, self._session, source)

    @operation
    async def settings(self, /, **changes: Any) -> dict[str, Any]:
        """Changes the cloud's settings, if any are given, and returns them all."""
        return await self._run(operations.settings, self._session, changes)

    @operation
    async def expire(
        self,
        after: Duration | None = None,
        *,
        source: str | None = None,
        graph_prefix: str | None = None,
        remove: bool = False,
    ) -> list[dict[str, Any]]:
        """Lists the rules that delete old events, after adding or removing one if asked to.

        `expire("30d", source="a")` deletes that source's events once they have gone unchanged for
        30 days. `expire(source="a", remove=True)` removes that rule.
        """
        check_type("source", source, str | None, "a source's name")
        check_type("graph_prefix", graph_prefix, str | None, "the start of an IRI")
        rule = (
            parse_age(after) if isinstance(after, str) else seconds_in(after),
            source,
            graph_prefix,
        )
        return await self._run(operations.expire, self._session, *rule, remove)

    @operation
    async def control(
        self, /, role: str | None = None, use: str | None = None, **changes: Any
    ) -> list[dict[str, Any]]:
        """Lists the components that run the cloud, or the one in a `role`, after any changes.

        `use` is another component for that role, or "on", "off" or "default". The `changes` are
        the component's settings, in seconds and bytes.
        """
        check_type("role", role, str | None, "a role's name")
        check_type("use", use, str | None, "a component's name")
        return await self._run(operations.control, self._session, role, use, changes)

    @operation
    async def leave(self, peer: str) -> str:
        """Has a peer, named by its id or address, hand everything over and exit. Returns its id.

        This also retires a peer that is down. It returns once no zone needs the peer.
        """
        check_type("peer", peer, str, "a peer's id or address")
        return (await self._run(operations.leave, self._session, peer)).id

    @operation
    async def recover(self, zone: str, *, empty: bool = False) -> str:
        """Brings back a zone whose majority of replicas is gone for good, and says what it did.

        Whatever only the lost replicas held is lost, acknowledged or not. With `empty`, a zone
        with no replica left starts again with nothing. Unlike the command, this does not ask first.
        """
        check_type("zone", zone, str, "a zone's id")
        return await self._run(operations.recover, self._session, zone, empty=empty)

    @operation
    async def revoke(self, which: str, *, force: bool = False) -> "Revoked":
        """Has the cloud refuse a token or a peer certificate, for good. Returns their ids.

        `which` is a token's id, or a name, for all the tokens made for it so far. Or it is a
        certificate: its id, its file or folder, or the id or address of a peer that uses it.
        `force` revokes a certificate even if a zone then has no majority.
        """
        from eventcloud.proxies.admin.keys import revoke_named

        check_type("which", which, str, "an id, a name, a path or an address, as a string")
        return await self._run(revoke_named, self._session, which, self._keys, force)

    @operation
    async def backup(self, folder: "FolderPath") -> int:
        """Copies the running cloud into a folder, and returns the backup's size in bytes."""
        from eventcloud.proxies.admin.backup import backup

        return await self._run(backup, self._session, as_path("folder", folder))

    @operation
    async def restore(self, folder: "FolderPath") -> None:
        """Loads a backup into this cloud, which must be new. Nobody is notified."""
        from eventcloud.proxies.admin.backup import restore

        await self._run(restore, self._session, as_path("folder", folder))

    @operation
    async def drain(self, spool: "FolderPath", *, force: bool = False) -> int:
        """Sends all that waits in a spool that no publisher has open. Returns how many events.

        `force` sends even what was meant for another cloud, or may have arrived already.
        """
        from eventcloud.proxies.offline.maintenance import drain

        return await self._run(drain, self._session, as_path("spool", spool), force)

    @operation
    async def context(self, context: "Declared | None" = None) -> dict[str, Any]:
        """Sets the cloud's common context (its units and time zone), if given, and returns it."""
        from eventcloud.proxies.contexts import common_context

        return await self._run(common_context, self._session, context)

    @operation
    async def verify(
        self, source: str, trust: "Keys | None" = None, *, head: str | None = None, after: int = 0
    ) -> dict[str, Any]:
        """Checks a signed source's history, and gives what `eventcloud verify --json` prints."""
        from eventcloud.proxies.signing.history import verify

        return await self._run(verify, self._session, source, trust, head, after)

    @operation
    async def original(self, graph: TermLike) -> list[RdflibQuad]:
        """An event as it was before its publisher's context converted it."""
        from eventcloud.proxies.contexts import original

        term = term_of(graph, "graph") or DEFAULT_GRAPH
        return rdflib_quads(await self._run(original, self._session, term))
