"""Raft consensus, for many groups in one process. Each zone is one Raft group.

The design and most names follow the Raft paper and etcd's library. From the inside out:

- `log`: log entries, and the part of the log that a member holds in memory.
- `messages`: what members send to one another.
- `progress`: what a leader knows about each follower.
- `node`: the algorithm itself, as a state machine that does no I/O.
- `replicated_log`: one group as its zone uses it: propose, read, change the membership.
- `multiraft`: gives all of a peer's groups their clock, disk and network.

Snapshots are copies of a zone's file, so they are sent by `peers/zones/snapshots.py`.
"""
