"""Members of SGLang's modules and classes that are gone, or that raise an error when called."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from ..._releases import Release, catalogue
from ..._releases.instance_attributes import releases_that_set
from ..._releases.symbols import RETIRED, Symbol, lookup
from ..conditions import resolved
from ..facts import MemberUse, Program
from ..findings import Diagnostic, Severity
from ..project import Target
from ..registry import check
from .imports import home_of

releases_with = lru_cache(maxsize=1024)(lookup.releases_with)


@check("member", on=Program)
def check_members(program: Program, target: Target) -> Iterator[Diagnostic]:
    written: set[tuple[str, str]] = set()
    for use in program.all(MemberUse):
        key = use.owners[0].path, use.name
        if use.access == "write" or key not in written:
            for found in _check_member(use, target.release):
                yield found._replace(branch=use.branch)
        if use.access == "write":
            written.add(key)


def _check_member(use: MemberUse, release: Release) -> Iterator[Diagnostic]:
    owners = resolved(use.owners, release)
    if not owners or (use.on_instance and owners[0][1].kind != "class"):
        return
    members = [lookup.find(f"{path}.{use.name}", release.basis) for path, _ in owners]
    if found := next(filter(lookup.is_known, members), None):
        yield from _check_retired(use, found, release)
        return
    owner_path, owner = owners[0]
    path, is_certain = f"{owner_path}.{use.name}", not any(members)
    working = releases_with(path)
    as_attribute = releases_that_set(owner.place.name, use.name) if use.on_instance else None
    if as_attribute is not None:
        working = sorted({*working, *as_attribute}, key=catalogue.parse_version)
        is_certain = is_certain and use.access != "write"
    elif use.on_instance and use.access != "call":
        return  # a field or a property may live on as a plain attribute
    # Programs add attributes of their own to objects, but seldom to modules.
    is_in_no_module = owner.kind == "module" and use.access != "write"
    if release.basis in working or not (working or is_in_no_module):
        return
    if owner.kind == "module" and not is_certain:
        return
    raises, outcome = "AttributeError", "It will raise AttributeError."
    if use.access == "write":
        raises, outcome = "", "Setting it silently does nothing."
    elif not is_certain:
        outcome = "It will raise AttributeError, unless another package supplies it."
    elsewhere = f"It exists on {catalogue.spans(working)}." if working else "No release has it."
    message = f"{path} does not exist on {release}. {outcome} {elsewhere}"
    home = home_of(path, release)
    severity: Severity = "error" if is_certain else "warning"
    replacement = home.path if home else None
    yield Diagnostic(use.position, severity, "attribute", message, replacement, raises=raises)


def _check_retired(use: MemberUse, found: Symbol, release: Release) -> Iterator[Diagnostic]:
    retired = RETIRED.get(found.place.path)
    if retired and release.since(retired.since) and use.access == "call":
        message = (
            f"{use.name} raises an error on {release}. Use the replacement, {retired.difference}."
        )
        yield Diagnostic(use.position, "error", "call", message, retired.replacement)
