"""Calls of SGLang's functions and classes, and overrides of its methods, that do not fit."""

from __future__ import annotations

from collections.abc import Iterator

from ..._releases import catalogue
from ..._releases.symbols import Symbol, classes
from ..._releases.symbols.signatures import Signature
from ..facts import Call, Method, Subclass
from ..findings import Diagnostic, Severity, not_checked
from ..probes import resolved
from ..project import Target
from ..registry import check

_DEFINED = ("function", "method", "class")
_PORTABLE_CALLS = {
    "ModelRunner": "sglang_compat.load_target",
    "ForwardBatch.init_new": "Target.capture",
    "ScheduleBatch.init_new": "Target.capture",
    "_launch_subprocesses": "sglang_compat.engine",
    "launch_server": "sglang_compat.launch",
}


@check("call", on=Call)
def check_call(call: Call, target: Target) -> Iterator[Diagnostic]:
    release = target.release
    callees = [symbol for _, symbol in resolved(call.callees, release)]
    reasons = [_misfits(call, symbol) for symbol in callees]
    if None in reasons and call.evidence != "possible" and callees[0].kind.endswith(_DEFINED):
        yield not_checked(call.position, "call(s) of SGLang whose parameters are not known")
    if not reasons or not all(reasons):
        return
    name, signature = callees[0].place.name, _signature(call, callees[0])
    message = f"On {release}, {name} {'; '.join(reasons[0] or ())}. The call will raise TypeError"
    if call.evidence != "certain":
        if not _worked(call, target):
            return
        message += ", if this object is SGLang's"
    if signature and len(signature.parameters) <= 12:
        message += f". Its parameters are {str(signature).replace(',', ', ')}"
    if name in _PORTABLE_CALLS:
        message += f". {_PORTABLE_CALLS[name]} does its job on every release"
    severity: Severity = "error" if call.evidence == "certain" else "warning"
    yield Diagnostic(call.position, severity, "call", f"{message}.", raises="TypeError")


def _signature(call: Call, callee: Symbol) -> Signature | None:
    is_bound = call.on_instance and callee.kind == "method"
    return callee.signature.bound() if callee.signature and is_bound else callee.signature


def _misfits(call: Call, callee: Symbol) -> list[str] | None:
    signature, (positional, keywords, is_complete) = _signature(call, callee), call.arguments
    return signature and signature.misfits(positional, keywords, complete=is_complete)


def _worked(call: Call, target: Target) -> bool:
    """Whether it fitted SGLang's method before, and may fit no method of the repository's."""
    before = (classes.follow(path, old) for path, _ in call.callees for old in target.old_releases)
    method = call.callees[0].path.rpartition(".")[2]
    return any(old and _misfits(call, old) == [] for old in before) and not (
        call.evidence == "possible" and target.project.classes_with(method)
    )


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
    reasons = _override_misfits(method, base, version)
    if reasons and any(_override_misfits(method, base, old) == [] for old in target.old_releases):
        return f"has other parameters, so a call may raise TypeError: this {'; '.join(reasons)}"
    return None


def _override_misfits(method: Method, base: str, version: str) -> list[str] | None:
    """Why the override cannot take all the arguments of the release's own method."""
    found = classes.member_of(base, method.name, version)
    if not (found and found.kind == "method" and found.signature and method.signature):
        return None
    return method.signature.misfits(*found.signature.fullest_call())
