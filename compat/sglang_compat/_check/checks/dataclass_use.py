"""Code that takes `ServerArgs` for a dataclass, on a release where it is not one."""

from __future__ import annotations

from collections.abc import Iterator

from ..._releases import changes
from ..facts import Reflection
from ..findings import Diagnostic
from ..project import Target
from ..registry import check

_INSTEAD = {
    "dataclasses.fields": "sglang_compat.get_release().fields",
    "__dataclass_fields__": "sglang_compat.get_release().fields",
    "dataclasses.asdict": "sglang_compat.options_of(args)",
    "dataclasses.astuple": "sglang_compat.options_of(args)",
    "dataclasses.replace": "sglang_compat.replace(args, ...)",
    "vars": "sglang_compat.options_of(args)",
    "__dict__": "sglang_compat.options_of(args)",
}


@check("dataclass-use", on=Reflection)
def check_dataclass_use(use: Reflection, target: Target) -> Iterator[Diagnostic]:
    release = target.release
    if not release.has(changes.SERVER_ARGS_IS_A_STRUCT) or use.function not in _INSTEAD:
        return
    raises = "AttributeError" if use.function.startswith("__") else "TypeError"
    outcome = f"will raise {raises}"
    if use.function in ("vars", "__dict__"):
        raises, outcome = "", "silently leaves out the options"
    message = f"ServerArgs is not a dataclass on {release}, so {use.function} {outcome}."
    instead = _INSTEAD[use.function]
    yield Diagnostic(use.position, "error", "attribute", message, instead, raises=raises)
