"""Members of SGLang's modules, classes and objects that are gone, or that raise when called."""

from __future__ import annotations

from collections.abc import Iterator

from ..._releases import Release, catalogue
from ..._releases.symbols import Symbol, classes, lookup
from ..facts import MemberUse, Program
from ..findings import Diagnostic, Severity, not_checked
from ..probes import resolved
from ..project import Target
from ..registry import check
from .imports import check_retired

_OUTCOMES = {"write": "Setting it silently does nothing", "get": "This silently gives the default"}
_UNJUDGED = "attribute(s) of SGLang's objects that its source does not show"


@check("member", on=Program)
def check_members(program: Program, target: Target) -> Iterator[Diagnostic]:
    written: set[tuple[str, str]] = set()
    for use in program.all(MemberUse):
        key = use.owners[0].path, use.name
        if use.access == "write" or key not in written:
            yield from (found._replace(branch=use.branch) for found in _check_member(use, target))
        if use.access == "write":
            written.add(key)


def _check_member(use: MemberUse, target: Target) -> Iterator[Diagnostic]:
    release, name = target.release, use.name
    owners = resolved(use.owners, release)
    if not owners or (use.on_instance and owners[0][1].kind != "class"):
        return
    members = [
        classes.member_of(path, name, release.basis)
        if owner.kind == "class"
        else lookup.find(f"{owner.place.path}.{name}", release.basis)
        for path, owner in owners
    ]
    if found := next(filter(lookup.is_known, members), None):
        yield from check_retired(found, use.position, release) if use.access == "call" else ()
    elif owners[0][1].kind == "class":
        yield from _of_class(use, owners, target, is_open=any(members))
    elif not any(members):
        path = f"{owners[0][0]}.{name}"
        if (working := lookup.releases_with(path)) or use.access != "write":
            yield _gone(use, path, working, release)


def _of_class(
    use: MemberUse, owners: list[tuple[str, Symbol]], target: Target, *, is_open: bool
) -> Iterator[Diagnostic]:
    having = ((path, classes.releases_with_member(path, use.name)) for path, _ in owners)
    # An object may be of a subclass, and so have what its class never had on an old release.
    is_a_base = use.on_instance and classes.abstract_methods(owners[0][0], target.release.basis)
    before = target.old_releases if is_a_base or use.evidence != "certain" else catalogue.versions()
    path, working = next((each for each in having if {*each[1]} & {*before}), ("", []))
    if not working:  # programs and forks add attributes of their own
        if use.evidence != "possible" and use.access != "write":
            yield not_checked(use.position, _UNJUDGED)
        return
    class_name = path.rpartition(".")[2]
    suppliers = target.project.classes_with(use.name, assignments=use.access != "write")
    related = {other for other in suppliers if class_name[-5:].lower() in other.lower()}
    if not use.on_instance:  # what a subclass defines is not on the class, or on `super()`
        suppliers = suppliers - {other for other in related if other.startswith("class ")}
    is_its_own = bool(related & suppliers)
    doubt = "unless another package or your own code supplies it" if is_open or is_its_own else ""
    if use.evidence != "certain":
        if is_its_own or (suppliers and use.evidence == "possible"):
            yield not_checked(use.position, "attribute(s) that SGLang lost and your code defines")
            return
        doubt = f"if this object is SGLang's {class_name}"
    yield _gone(use, f"{path}.{use.name}", working, target.release, doubt)


def _gone(
    use: MemberUse, path: str, working: list[str], release: Release, doubt: str = ""
) -> Diagnostic:
    is_harmless = use.access == "get" or (use.access == "write" and use.on_instance)
    severity: Severity = "warning" if doubt or is_harmless else "error"
    raises = "" if use.access in _OUTCOMES else "AttributeError"
    outcome = _OUTCOMES.get(use.access, "It will raise AttributeError") + (doubt and f", {doubt}")
    elsewhere = f"It exists on {catalogue.spans(working)}." if working else "No release has it."
    message = f"{path} does not exist on {release}. {outcome}. {elsewhere}"
    home = classes.home_of(path, release.basis)
    replacement = home.path if home else None
    return Diagnostic(use.position, severity, "attribute", message, replacement, raises=raises)
