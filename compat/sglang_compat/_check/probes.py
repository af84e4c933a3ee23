"""What a program's names, and its questions about SGLang, come to on a release."""

from __future__ import annotations

from collections.abc import Sequence

from .._releases import Release
from .._releases.symbols import Symbol, classes, lookup
from .branches import Probe, is_guarded, may_run
from .facts import Source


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


def resolved(sources: Sequence[Source], release: Release) -> list[tuple[str, Symbol]]:
    """What a name may stand for. If its import fails and nothing guards that, what has moved."""
    found = []
    for path, branch in sources:
        if may_run(branch, release):
            find = lookup.find if is_guarded(branch) else classes.follow
            found.append((path, find(path, release.basis)))
    return [(path, symbol) for path, symbol in found if symbol]
