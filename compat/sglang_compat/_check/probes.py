"""The questions that programs ask of the installed SGLang."""

from __future__ import annotations

from .._releases import Release
from .._releases.symbols import Symbol, classes, lookup
from .branches import Probe


def _exists(symbol: Symbol | None) -> bool | None:
    return None if symbol and symbol.kind == "unknown" else symbol is not None


def can_import(module: str, name: str = "") -> Probe:
    return lambda release: _exists(lookup.find_in(module, name, release.basis))


def has_symbol(path: str) -> Probe:
    return lambda release: _exists(lookup.find(path, release.basis))


def has_option(name: str) -> Probe:
    return lambda release: name in release


def has_member(class_path: str, name: str) -> Probe:
    working = classes.releases_with_member(class_path, name)
    return lambda release: release.basis in working if working else None  # else it is a fork's


def has_parameter(path: str, name: str) -> Probe:
    def probe(release: Release) -> bool | None:
        signature = (found := classes.follow(path, release.basis)) and found.signature
        return any(each.name == name for each in signature.parameters) if signature else None

    return probe
