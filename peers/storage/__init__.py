"""What a peer keeps on disk, and the state machine that changes it.

- `disk`, `disk_space`: the folder of SQLite files, and how much of it each kind of write may use.
- `wal`: the write-ahead log, which holds the Raft logs of all the peer's zones.
- `zone_file`: one replica's file, to which committed log entries are applied.
- `state_machine`: what those entries do. Features add to it through `schema` and `operations`,
  and their functions work on `tables`, with the helpers in `sql`.
- `records`, `digests`: copying a zone's rows out and in, and comparing them between replicas.
- `log_schema`, `migration`: running beside other releases, and opening what an older one wrote.
"""
