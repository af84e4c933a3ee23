"""The program's subclasses of SGLang's classes: overrides, and abstract methods."""

from __future__ import annotations

from collections.abc import Iterator

from ..._releases import catalogue
from ..._releases.symbols import classes
from ..facts import Method, Subclass
from ..findings import Diagnostic, Severity
from ..probes import resolved
from ..project import Target
from ..registry import check


@check("subclass", on=Subclass)
def check_subclass(subclass: Subclass, target: Target) -> Iterator[Diagnostic]:
    release = target.release
    for path, base in resolved(subclass.bases, release)[:1]:
        for method in subclass.methods:
            if problem := _of_override(method, path, target):
                message = f"On {release}, {base.place.name}.{method.name} {problem}."
                yield Diagnostic(method.position, "warning", "call", message)
        missing = classes.abstract_methods(path, release.basis) - subclass.names
        # One that never had them all is itself a base for others.
        if missing and any(
            classes.follow(path, old) and classes.abstract_methods(path, old) <= subclass.names
            for old in target.old_releases
        ):
            is_supplied = all(target.project.classes_with(name) for name in missing)
            severity: Severity = "error" if subclass.is_certain and not is_supplied else "warning"
            message = (
                f"On {release}, {base.place.name} has abstract methods that this class lacks: "
                f"{', '.join(sorted(missing))}. Making an object of it will raise TypeError."
            )
            if subclass.is_certain or not is_supplied:
                yield Diagnostic(subclass.position, severity, "call", message)


def _of_override(method: Method, base: str, target: Target) -> str | None:
    name, version = method.name, target.release.basis
    if not classes.is_used(base, name, version):
        if not any(classes.is_used(base, name, old) for old in target.old_releases):
            return None
        calling = catalogue.spans(v for v in catalogue.versions() if classes.is_used(base, name, v))
        return f"is gone or unused, so SGLang never calls this override. It does on {calling}"
    reasons = _misfits(method, base, version)
    if reasons and any(_misfits(method, base, old) == [] for old in target.old_releases):
        return f"has other parameters, so a call may raise TypeError: this {'; '.join(reasons)}"
    return None


def _misfits(method: Method, base: str, version: str) -> list[str] | None:
    """Why the override cannot take all the arguments of the release's own method."""
    found = classes.member_of(base, method.name, version)
    if not (found and found.kind == "method" and found.signature and method.signature):
        return None
    return method.signature.misfits(*found.signature.fullest_call())
