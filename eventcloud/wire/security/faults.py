"""Which faults a cloud tolerates. Its keys say so, and `--faults` chooses that for new keys."""

from pathlib import Path
from typing import Literal, get_args

from eventcloud.errors import InputError, UnsupportedError
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.security.keys import Keys

Faults = Literal["crash", "byzantine"]
FAULTS: tuple[Faults, ...] = get_args(Faults)
_REPLICAS = 4, 7, 10
_MOST_REPLICAS = 9
_MOST_ZONES = 16


def cheats_tolerated(faults: Faults | None, replicas: int | None = None) -> int:
    """The f of a cloud with 3f+1 replicas, and 0 for one that tolerates only crashes."""
    if faults not in (None, *FAULTS):
        raise InputError(f"`faults` is {' or '.join(map(repr, FAULTS))}, not {faults!r}")
    if faults == "byzantine" and replicas not in (None, *_REPLICAS):
        raise InputError(f"a Byzantine cloud has 4, 7 or 10 replicas, not {replicas}")
    return (replicas or _REPLICAS[0]) // 3 if faults == "byzantine" else 0


def checked_zones(faults: Faults | None, zones: int | None) -> int:
    """How many zones new keys are for."""
    if zones is not None and faults != "byzantine":
        raise InputError("only a Byzantine cloud is founded with `zones`; others have one per peer")
    if zones not in (None, *range(1, _MOST_ZONES + 1)):
        raise InputError(f"a Byzantine cloud has from 1 to {_MOST_ZONES} zones, not {zones!r}")
    return int(zones or 1)


def cheats_and_replicas(
    keys: Path | None, faults: Faults | None, replicas: int | None, is_elastic: bool
) -> tuple[int, int]:
    """The f of those keys, and how many replicas a new cloud with them has.

    Raises if the user has asked for what the keys rule out.
    """
    cheats = Keys.load(keys).byzantine_faults if keys else 0
    if cheats_tolerated(faults) and not cheats:
        found = f"those in {keys} are for an ordinary one" if keys else "none were given"
        raise InputError(
            f"a Byzantine cloud needs keys from `eventcloud keys init --faults byzantine`; {found}"
        )
    if not cheats:
        if (replicas or 0) > _MOST_REPLICAS:
            raise InputError(f"--replicas is from 1 to {_MOST_REPLICAS}, not {replicas}")
        return 0, replicas or Settings().replicas
    needed = 3 * cheats + 1
    if faults == "crash" or replicas not in (None, needed):
        raise InputError(f"the keys in {keys} are for a Byzantine cloud of {needed} replicas")
    if is_elastic:
        raise refusal("elasticity")
    return cheats, needed


def refusal(feature: str) -> UnsupportedError:
    return UnsupportedError(f"a Byzantine cloud does not offer {feature}")
