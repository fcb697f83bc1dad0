"""Durations and sizes as people write them: 30s, 7d, 64MiB."""

import re

from eventcloud.errors import InputError

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1, "ms": 0.001, "": 1}
_BINARY = {"TiB": 1 << 40, "GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10}
_BYTES = _BINARY | {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1, "": 1}
_QUANTITY = re.compile(r"\s*([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)\s*([A-Za-z]*)\s*")


def parse_duration(text: str) -> float:
    match = _QUANTITY.fullmatch(text)
    if not match or match[2] not in _SECONDS:  # case matters: 6M could be meant as months
        raise InputError(f"{text!r} is not a duration; write one like 30s, 5m, 12h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def parse_size(text: str) -> int:
    match, units = _QUANTITY.fullmatch(text), {unit.lower(): n for unit, n in _BYTES.items()}
    if not match or match[2].lower() not in units:
        raise InputError(f"{text!r} is not a size; write one like 4096, 512KiB or 64MiB")
    return round(float(match[1]) * units[match[2].lower()])


def show_duration(seconds: float) -> str:
    for unit in "d", "h", "m":
        if seconds and seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds:.12g}s"


def show_size(size_bytes: int) -> str:
    for unit, factor in _BINARY.items():
        if size_bytes >= factor:
            return f"{size_bytes / factor:.4g}{unit}"
    return f"{size_bytes}B"
