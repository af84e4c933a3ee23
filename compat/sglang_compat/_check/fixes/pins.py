"""The SGLang releases that a file pins, as an image's tag or as a requirement."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

_PACKAGE = r"(?<![\w-])sglang(?:\[[\w,-]*\])?"
_VERSION = r"\d+\.\d+\.\d+(?:\.post\d+)?"
_TAG = re.compile(rf"{_PACKAGE}:v({_VERSION})")
_CLAUSE = r"(?:[=!]=\s*\d+(?:\.\d+)*\.\*|(?:[=!~<>]=|[<>])\s*\d+(?:\.\d+)+(?:\.post\d+)?)"
_REQUIREMENT = re.compile(rf"{_PACKAGE} ?({_CLAUSE}(?:,\s*{_CLAUSE})*)")
_VARIABLE = re.compile(rf"{_PACKAGE}(?::v?|==)\$[{{(]?(\w+)")


def pins_in(text: str) -> list[str]:
    """Each as a version specifier, such as `==0.5.9`."""
    versions = [*_TAG.findall(text), *_values_of_variables(text)]
    return sorted({*(f"=={version}" for version in versions), *_REQUIREMENT.findall(text)})


def _values_of_variables(text: str) -> Iterator[str]:
    """As in `sglang:$TAG`, with `TAG=v0.5.9` or `${TAG:-v0.5.9}` anywhere in the text."""
    for name in set(_VARIABLE.findall(text)):
        yield from re.findall(rf"""\b{name} ?(?:[:?]?=|:-|:) ?["']?v?({_VERSION})""", text)


def excluding_all(pins: Sequence[str], versions: Sequence[Version]) -> str | None:
    """The first of `pins` that allows none of `versions`."""
    for pin in pins:
        if not any(version in SpecifierSet(pin) for version in versions):
            return pin
    return None
