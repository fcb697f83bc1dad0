"""Sizes as people write them: 4096, 64MiB."""

from eventcloud.durations import QUANTITY
from eventcloud.errors import InputError

_BINARY = {"TiB": 1 << 40, "GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10}
_BYTES = _BINARY | {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1, "": 1}


def parse_size(text: str) -> int:
    match, units = QUANTITY.fullmatch(text), {unit.lower(): n for unit, n in _BYTES.items()}
    if not match or match[2].lower() not in units:
        raise InputError(f"{text!r} is not a size; write one like 4096, 512KiB or 64MiB")
    return round(float(match[1]) * units[match[2].lower()])


def show_size(size_bytes: int) -> str:
    for unit, factor in _BINARY.items():
        if size_bytes >= factor:
            return f"{size_bytes / factor:.4g}{unit}"
    return f"{size_bytes}B"
