"""Byzantine clouds in the simulator: `eventcloud simulate byzantine`.

The workload, the storm and the oracle are those of `faults`. `world` adds the keys and watches what
is decided, `cheats` makes some peers misbehave, and `scenario` is one seed's run.
"""
