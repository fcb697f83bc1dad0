"""The `eventcloud` command. However it ends, it gives a status and at most a short message."""

import sys

from eventcloud.cli.output import say
from eventcloud.errors import Error, InputError

_FAILED, _BAD_INPUT = 1, 2


def main() -> int:
    try:
        from eventcloud.cli.commands import run  # here, as an interrupt may come while it loads

        return run()
    except KeyboardInterrupt:
        return _fail("interrupted")
    except InputError as error:
        return _fail(str(error), _BAD_INPUT)
    except (Error, OSError) as error:
        return _fail(str(error))
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return _fail(f"unexpected {error!r}\nThis is a bug; PYTHONDEVMODE=1 shows where it lies.")


def _fail(message: str, status: int = _FAILED) -> int:
    say(f"error: {message}")
    return status
