"""Wording that messages share."""


def counted(number: int, noun: str) -> str:
    """As in "1 event" and "1,200 events"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
