"""The table of commands. A command's module is imported only when that command is run."""

from importlib import import_module

import click

from eventcloud.errors import InputError

# A command is the attribute of its own name in a module of this package.
COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "Run a cloud": {
        "demo": ("demo", "Watch events flow through a temporary cloud."),
        "up": ("servers.up", "Run a whole cloud on this machine."),
        "tracker": ("servers.tracker", "Run one tracker."),
        "peer": ("servers.peer", "Run one peer."),
        "gateway": ("servers.gateway", "Run one HTTP gateway."),
        "keys": ("admin.keys", "Make and revoke certificates and tokens, or make a key pair."),
    },
    "Store and query": {
        "put": ("data.quads", "Store RDF, tables or JSON."),
        "get": ("data.quads", "Print the quads that match a pattern."),
        "count": ("data.quads", "Count the quads that match a pattern."),
        "versions": ("data.quads", "List a graph's versions, for reading it as it was."),
        "delete": ("data.quads", "Delete the quads that match a pattern."),
        "query": ("data.query", "Run a SPARQL query."),
        "update": ("data.query", "Run a SPARQL update."),
        "mirror": ("data.mirror", "Keep a local copy of a space, to read and write offline."),
    },
    "Publish and subscribe": {
        "publish": ("publishing.publish", "Publish RDF, tables or JSON as events."),
        "spool": ("publishing.spool", "Inspect or drain the events kept during an outage."),
        "subscribe": ("subscribing.subscribe", "Print the matches of a query as events arrive."),
        "subscriptions": ("subscribing.subscriptions", "List the subscriptions and their lag."),
        "why": ("subscribing.subscriptions", "Say why a subscription does not fire."),
        "recompute": ("subscribing.subscriptions", "Mend the results of windows that are past."),
        "unsubscribe": ("subscribing.subscriptions", "Remove a subscription."),
        "verify": ("publishing.verify", "Check a signed source's history for gaps and forks."),
        "bridge": ("servers.bridge", "Forward events to or from another cloud, or a broker."),
        "context": ("data.contexts", "Show or set the cloud's common units and time zone."),
        "original": ("data.contexts", "Print an event as it was before its conversion."),
        "match": ("subscribing.match", "Try a subscription on a file."),
    },
    "Coordinate": {"space": ("data.spaces", "Write, read and take triples in a shared space.")},
    "Operate": {
        "status": ("admin.status", "Show the peers, the zones and their health."),
        "sources": ("admin.status", "List the sources and how far each has published."),
        "dead-letters": ("admin.setup", "List what was rejected, or publish it again."),
        "apply": ("admin.setup", "Make the cloud match a site's file."),
        "export": ("admin.setup", "Print the cloud's set-up as such a file."),
        "settings": ("admin.settings", "Show or change the cloud's settings."),
        "control": ("admin.control", "List, tune or swap the components that run the cloud."),
        "expire": ("admin.settings", "List, add or remove rules that delete old events."),
        "leave": ("admin.operations", "Have a peer hand everything over and exit."),
        "recover": ("admin.operations", "Bring back a zone whose majority is gone for good."),
        "backup": ("admin.operations", "Copy a running cloud into a folder."),
        "restore": ("admin.operations", "Load a backup into a new cloud."),
    },
    "Check and measure": {
        "simulate": ("studies.simulate", "Check the promises under faults, or study the cloud."),
        "bench": ("studies.bench", "Measure throughput or latency on real processes."),
    },
}
_MODULES = {name: module for group in COMMANDS.values() for name, (module, _) in group.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _MODULES:
            from difflib import get_close_matches

            hints = [f" Did you mean {each}?" for each in get_close_matches(cmd_name, _MODULES, 1)]
            ctx.fail(f"There is no command {cmd_name!r}.{''.join(hints)}")
        module = import_module(f"eventcloud.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise click.Abort from None  # left to itself, click prints an empty line first

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, group in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, (_, line) in group.items()])


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="`eventcloud COMMAND --help` has each command's options and examples.",
)
@click.version_option(package_name="eventcloud", message="%(prog)s %(version)s")
def eventcloud() -> None:
    """A peer-to-peer store and broker for RDF events.

    \b
    Example:
      eventcloud up --data cloud &
      eventcloud publish readings.ttl --split-on sosa:Observation
      eventcloud query 'SELECT * { ?o sosa:hasSimpleResult ?v } LIMIT 5'
    """


def run() -> int:
    """Returns the command's exit status, and raises click's own errors as ours."""
    try:
        return eventcloud.main(prog_name="eventcloud", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        cause, command = error.format_message(), error.ctx and error.ctx.command_path
        if isinstance(error, click.NoSuchOption) and command == "eventcloud":
            cause += " Options go after the command's name."
        has_room = command and "\n" not in cause
        raise InputError(f"{cause}\nSee `{command} --help`." if has_room else cause) from None
    except click.Abort:
        raise KeyboardInterrupt from None
