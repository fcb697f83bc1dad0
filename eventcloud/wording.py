"""Wording that messages share."""


def counted(number: int, noun: str) -> str:
    """As in "1 event" and "1,200 events"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def field_and_cause(error: Exception) -> tuple[str, str]:
    """Takes msgspec's `ValidationError` apart. The field is empty if the whole is at fault."""
    cause, _, field = str(error).partition(" - at `$.")
    return field.rstrip("`"), cause
