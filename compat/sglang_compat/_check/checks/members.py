"""Members of SGLang's modules and classes that are gone, and calls that no longer fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from ..._releases import Release, catalogue
from ..._releases.instance_attributes import releases_that_set
from ..._releases.symbols import lookup
from ..._releases.symbols.records import Symbol
from ..._releases.symbols.renames import RETIRED
from ..conditions import in_branch, may_run
from ..facts import Call, MemberUse, Source
from ..findings import Diagnostic
from ..project import Target
from .imports import home_of

releases_with = lru_cache(maxsize=1024)(lookup.releases_with)
_PORTABLE_CALLS = {
    "ModelRunner": "sglang_compat.load_target",
    "ForwardBatch.init_new": "Target.capture",
    "ScheduleBatch.init_new": "Target.capture",
    "_launch_subprocesses": "sglang_compat.engine",
    "launch_server": "sglang_compat.launch",
}


def _resolved(sources: Sequence[Source], release: Release) -> list[tuple[str, Symbol]]:
    """What a name may stand for. An import that fails has a finding of its own."""
    found = (
        (path, lookup.find(path, release.basis))
        for path, branch in sources
        if may_run(branch, release)
    )
    return [(path, symbol) for path, symbol in found if symbol]


def check_members(uses: Sequence[MemberUse], release: Release) -> Iterator[Diagnostic]:
    written: set[tuple[str, str]] = set()
    for use in uses:
        key = use.owners[0].path, use.name
        if use.access == "write" or key not in written:
            yield from _check_member(use, release)
        if use.access == "write":
            written.add(key)


def _check_member(use: MemberUse, release: Release) -> Iterator[Diagnostic]:
    owners = _resolved(use.owners, release)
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
    missing = Diagnostic(
        use.position,
        "error" if is_certain else "warning",
        "attribute",
        message,
        home.path if home else None,
    )
    yield from in_branch(missing, use.branch, release, raises)


def _check_retired(use: MemberUse, found: Symbol, release: Release) -> Iterator[Diagnostic]:
    retired = RETIRED.get(found.place.path)
    if retired and release.since(retired.since) and use.access == "call":
        message = (
            f"{use.name} raises an error on {release}. Use the replacement, {retired.difference}."
        )
        diagnostic = Diagnostic(use.position, "error", "call", message, retired.replacement)
        yield from in_branch(diagnostic, use.branch, release)


def check_call(call: Call, target: Target) -> Iterator[Diagnostic]:
    release, (path, branch) = target.release, call.callees[0]
    if not path.startswith("sglang."):
        base = target.project.declared.subclasses.get(".".join(path.split(".")[-2:]))
        if base is None or base.endswith((".Engine", ".ServerArgs")):
            return
        call = call._replace(callees=(Source(base, branch),))
    misfits = []
    for _, symbol in _resolved(call.callees, release):
        signature = symbol.signature
        if signature is None:
            return
        if call.on_instance and symbol.kind == "method":
            signature = signature.bound()
        positional, keywords, is_complete = call.arguments
        reasons = signature.misfits(positional, keywords, complete=is_complete)
        misfits.append((symbol.place.name, reasons, signature))
    if not misfits or not all(reasons for _, reasons, _ in misfits):
        return
    name, reasons, signature = misfits[0]
    message = f"On {release}, {name} {'; '.join(reasons)}. The call will raise TypeError."
    if len(signature.parameters) <= 12:
        message += f" Its parameters are {str(signature).replace(',', ', ')}."
    if name in _PORTABLE_CALLS:
        message += f" {_PORTABLE_CALLS[name]} does its job on every release."
    found = Diagnostic(call.position, "error", "call", message)
    yield from in_branch(found, call.branch, release, "TypeError")
