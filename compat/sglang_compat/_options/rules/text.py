"""The text of environment variables."""

from __future__ import annotations

from ..._releases import Release, catalogue
from .setting import RefusedError

_BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "y", "on"), True),
    **dict.fromkeys(("0", "false", "no", "n", "off"), False),
}
_READ_EVERYWHERE = ("1", "true", "0", "false")
_EXPECTED = {"bool": "1 or 0", "int": "a whole number", "float": "a number"}


def declared_type(*names: str) -> str:
    types = (
        record.get("type") for name in names for record in catalogue.history("variables", name)
    )
    return next(filter(None, types), "str")


def parse(name: str, text: str, kind: str) -> object:
    if kind == "str":
        return text
    try:
        if not text:
            return None
        if kind == "bool":
            return _BOOLEANS[text.lower()]
        number = int(text) if kind == "int" else float(text)
        int(number)  # infinities and NaN have no equal in another unit
    except (KeyError, ValueError, OverflowError):
        raise RefusedError("invalid", [name], f"set it to {_EXPECTED[kind]}") from None
    return number


def spell(value: object, kind: str, original: str | None) -> str:
    """Keeps the user's own text wherever every release reads it alike."""
    if kind == "bool":
        if original and original.lower() in _READ_EVERYWHERE:
            return original
        return "1" if value else "0"
    if original is not None:
        return original
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def understands(release: Release, name: str, text: str) -> bool:
    """Whether the release reads this word for a boolean as the word means."""
    word = text.lower()
    if word in (*_READ_EVERYWHERE, ""):
        return True
    declared = release.variable(name).get("type") == "bool"
    return declared and (word not in ("on", "off") or release.checks_variables)
