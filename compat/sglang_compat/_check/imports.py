"""Whether an import from SGLang resolves on a release, and where the name went."""

from __future__ import annotations

from functools import partial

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
    "_launch_subprocesses": "sglang.srt.entrypoints.engine:Engine._launch_subprocesses",
}


def _resolves(module: str, name: str, release: Release) -> bool | None:
    """None where the catalogue does not reach."""
    present = release.table("imports")
    if f"{module}:{name}" in present:
        return True
    if module in catalogue.table("imports"):
        return module in present and (not name or name.startswith("__"))
    parent, _, child = module.rpartition(".")
    parent_has_it = _resolves(parent, child, release) if parent else None
    return None if name and parent_has_it else parent_has_it


def _defining(key: str) -> set[str]:
    return set(catalogue.releases_with("imports", key, lambda record: "borrowed" not in record))


def _homes(module: str, name: str, release: Release) -> list[str]:
    """The modules that now define `name`, shortest first."""
    formerly = _defining(f"{module}:{name}")
    found = [
        key.partition(":")[0]
        for key, record in release.table("imports").items()
        # Two definitions that ever stood side by side only share their name.
        if key.endswith(f":{name}") and "borrowed" not in record and not formerly & _defining(key)
    ]
    return sorted(found, key=lambda home: (len(home), home))


def judge_import(statement: Import, release: Release) -> Remark | None:
    module, name, position = statement[:3]
    written = f"from {module} import {name}" if name else f"import {module}"
    error = partial(Remark, position, "error", "import", also_at=(statement.statement,))
    since, successor = _RETIRED.get(f"{module}:{name}", (None, None))
    if since and release.since(since):
        return error(f"{name} imports on {release}, but always raises when it is called", successor)
    resolves = _resolves(module, name, release)
    if resolves:
        return None
    if resolves is None:
        message = f"`{written}` is outside the modules that sglang-compat tracks, so is unchecked"
        return error(message)._replace(severity="note", kind="dynamic")
    message = f"`{written}` does not resolve on {release}"
    if statement.guarded:
        message += ", and the guard around it hides that"
    working = catalogue.releases_with("imports", f"{module}:{name}" if name else module)
    if homes := _homes(module, name, release) if name else []:
        # An import that no release is known to have may be a fork's, and mean something else.
        certain = len(homes) == 1 and working and not statement.guarded
        span = statement.module_span if certain else None
        moved = f"{message}: it is in {' and '.join(homes)}"
        return error(
            moved, f"from {homes[0]} import {name}", (Edit(span, homes[0]),) if span else ()
        )
    message += f"; it does on {catalogue.spans(working)}" if working else ""
    home, _, heir = _SUCCESSORS.get(name, "").partition(":")
    imported = heir.partition(".")[0]
    if f"{home}:{imported}" in release.table("imports"):
        return error(f"{message}, and {heir} replaces it", f"from {home} import {imported}")
    return error(message)
