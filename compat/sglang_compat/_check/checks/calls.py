"""Calls whose arguments do not fit SGLang's function or class."""

from __future__ import annotations

from collections.abc import Iterator

from ..conditions import resolved
from ..facts import Call, Source
from ..findings import Diagnostic
from ..project import Target
from ..registry import check

_PORTABLE_CALLS = {
    "ModelRunner": "sglang_compat.load_target",
    "ForwardBatch.init_new": "Target.capture",
    "ScheduleBatch.init_new": "Target.capture",
    "_launch_subprocesses": "sglang_compat.engine",
    "launch_server": "sglang_compat.launch",
}


@check("call", on=Call)
def check_call(call: Call, target: Target) -> Iterator[Diagnostic]:
    release, (path, branch) = target.release, call.callees[0]
    if not path.startswith("sglang."):
        base = target.project.declared.subclasses.get(".".join(path.split(".")[-2:]))
        if base is None or base.endswith((".Engine", ".ServerArgs")):
            return
        call = call._replace(callees=(Source(base, branch),))
    misfits = []
    for _, symbol in resolved(call.callees, release):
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
    yield Diagnostic(call.position, "error", "call", message, raises="TypeError")
