"""Whether an import from SGLang resolves on a release, and where the name went."""

from __future__ import annotations

from .._releases import Release, catalogue
from .model import Edit, Import, Remark

# Names that still import but no longer work, with the first release where they do not.
_RETIRED = {
    "sglang.srt.server_args:get_global_server_args": (
        "0.5.20",
        "from sglang.srt.runtime_context import get_server_args",
    ),
}
# Names that were replaced by others, so the catalogue cannot tell where they went.
_SUCCESSORS = {
    "get_attention_tp_group": "sglang.srt.distributed.parallel_state:get_attn_tp_group",
    "_launch_subprocesses": "sglang.srt.entrypoints.engine:Engine",
}


def _resolves(module: str, name: str, release: Release) -> bool | None:
    """None where the catalogue does not reach."""
    present = release.table("imports")
    if module in catalogue.table("imports"):
        return module in present and (
            not name or name.startswith("__") or f"{module}:{name}" in present
        )
    parent, _, child = module.rpartition(".")
    return False if parent and _resolves(parent, child, release) is False else None


def _homes(name: str, release: Release) -> list[str]:
    """The modules that define `name`, shortest first."""
    found = [
        key.partition(":")[0]
        for key, record in release.table("imports").items()
        if key.endswith(f":{name}") and "borrowed" not in record
    ]
    return sorted(found, key=lambda module: (len(module), module))


def judge_import(statement: Import, release: Release) -> Remark | None:
    module, name, position = statement[:3]
    written = f"from {module} import {name}" if name else f"import {module}"
    also_at = (statement.statement,)
    since, successor = _RETIRED.get(f"{module}:{name}", (None, None))
    if since and release.since(since):
        message = f"{name} imports on {release}, but always raises when it is called"
        return Remark(position, "error", "import", message, successor, also_at=also_at)
    resolves = _resolves(module, name, release)
    if resolves:
        return None
    if resolves is None:
        message = f"`{written}` is outside the modules that sglang-compat tracks, so is unchecked"
        return Remark(position, "note", "dynamic", message, also_at=also_at)
    message = f"`{written}` does not resolve on {release}"
    if statement.guarded:
        message += ", and the guard around it hides that"
    homes = _homes(name, release) if name else []
    if homes:
        fixable = len(homes) == 1 and not statement.guarded and statement.module_span
        edits = (
            (Edit(statement.module_span, homes[0]),) if fixable and statement.module_span else ()
        )
        moved = f"{message}: it is in {' and '.join(homes)}"
        return Remark(
            position, "error", "import", moved, f"from {homes[0]} import {name}", edits, also_at
        )
    heir = _SUCCESSORS.get(name, "")
    replacement = (
        "from {} import {}".format(*heir.split(":")) if heir in release.table("imports") else None
    )
    working = catalogue.releases_with("imports", f"{module}:{name}" if name else module)
    message += f"; it does on {catalogue.spans(working)}" if working else ""
    return Remark(position, "error", "import", message, replacement, also_at=also_at)
