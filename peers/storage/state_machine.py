"""The zone as a replicated state machine: its tables are the state, and commands change them.

This module puts the machine together. It imports every module of every feature's `tables` package,
and as they are imported, those declare their tables (see `schema`), and their commands and reads
(see `operations`). So there is no list of features to keep up to date.

Every command keeps to these rules:

- It is a function of the tables and of its log entry alone, so every replica comes to the same
  state. It reads no clock but `Tables.now_ms`, and uses no randomness.
- It may refuse by raising an `Error`, but only before it has changed anything.
- It is safe to apply twice, since a sender that gets no answer sends it again.
"""

from importlib import import_module
from pathlib import Path

from eventcloud import peers
from eventcloud.peers.storage import digests, records  # noqa: F401  (they declare commands too)
from eventcloud.peers.storage.operations import COMMANDS, READS
from eventcloud.peers.storage.schema import TABLES

__all__ = ["COMMANDS", "READS", "TABLES", "file_schema"]

for _module in sorted(Path(peers.__file__).parent.glob("*/tables/[a-z]*.py")):
    import_module(f"{peers.__name__}.{_module.parent.parent.name}.tables.{_module.stem}")


def file_schema() -> str:
    """The statements that create a zone's file. Its table `zone` has one row, the `ZoneState`."""
    declared = (table.schema for _, table in sorted(TABLES.items()))
    return "".join(["CREATE TABLE zone (state BLOB);", *declared])
