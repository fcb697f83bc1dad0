"""Settings of the interpreter, for the servers. A user's own program is left as it is."""

import gc
import sys


def tune_interpreter() -> None:
    """Makes garbage collections rare and short, and has a working thread yield the GIL sooner."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    sys.setswitchinterval(0.001)
