"""Calls whose arguments do not fit SGLang's function or class."""

from __future__ import annotations

from collections.abc import Iterator

from ..._releases.symbols import Symbol, classes
from ..._releases.symbols.signatures import Signature
from ..facts import Call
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
