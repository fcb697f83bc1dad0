"""The `eventcloud` command. However it ends, it gives a status and at most a short message."""

import sys

import click

from eventcloud.cli.commands import eventcloud
from eventcloud.cli.output import say
from eventcloud.errors import Error, InputError

_NAME = "eventcloud"
_FAILED, _BAD_INPUT = 1, 2


def main() -> int:
    try:
        return eventcloud.main(prog_name=_NAME, standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return _BAD_INPUT
    except click.UsageError as error:
        cause, command = error.format_message(), error.ctx.command_path if error.ctx else _NAME
        return _fail(cause if "\n" in cause else f"{cause}\nSee `{command} --help`.", _BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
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
