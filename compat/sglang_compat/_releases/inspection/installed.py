"""The installed release, inspected without importing it."""

from __future__ import annotations

import importlib.util
import re
import sys
from collections.abc import Set
from functools import lru_cache
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ..._base.errors import NotInstalledError, Problem
from .. import catalogue
from ..catalogue.records import OptionTables, add_argument, implied_field, implied_flag
from ..named import normalise, too_old, warn_if_uncatalogued
from ..release import Release
from . import live
from .source import UnreadableSourceError, read_declared, read_server_args


def installed_release() -> Release:
    server_args = getattr(sys.modules.get("sglang.srt.server_args"), "ServerArgs", None)
    root = package_root()
    if server_args is None and root is None:
        message = (
            "SGLang is not installed. Install it (pip install sglang). To translate options "
            "without it, name a release: translate(..., release='0.5.9')."
        )
        raise NotInstalledError([Problem("unsupported", ("release",), message)])
    release = _inspect(server_args, root)
    warn_if_uncatalogued(release)
    return release


def package_root() -> Path | None:
    """The folder that holds the installed `sglang/`."""
    if "sglang" in sys.modules:
        folders = getattr(sys.modules["sglang"], "__path__", ())
    else:
        spec = importlib.util.find_spec("sglang")
        folders = (spec and spec.submodule_search_locations) or ()
    # A bare folder named sglang, such as a clone beside the script, is importable too.
    return next((Path(f).parent for f in folders if Path(f, "srt").is_dir()), None)


def reported_version(root: Path | None) -> str | None:
    imported = getattr(sys.modules.get("sglang"), "__version__", None)
    if isinstance(imported, str) or root is None:
        return imported
    for name in ("_version.py", "version.py", "__init__.py"):
        path = root / "sglang" / name
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
        found = re.search(r"""^__version__ = (?:version = )?["'](.+?)["']""", text, re.MULTILINE)
        if found:
            return found[1]
    from importlib import metadata  # slow to import, and rarely needed

    try:
        return metadata.version("sglang")
    except metadata.PackageNotFoundError:
        return None


@lru_cache(maxsize=8)
def _inspect(server_args: type | None, root: Path | None) -> Release:
    is_imported = server_args is not None
    tables = _read_source(root) if root and not is_imported else live.read_class(server_args)
    try:
        version = normalise(reported_version(root) or "")
    except InvalidVersion:
        version = Version("0")
    basis = _basis(version, tables["fields"].keys())
    if not tables["flags"]:
        _assume_flags(tables, basis)
    if catalogue.at_or_before(version) != basis:  # the build misreports its version
        version = catalogue.parse_version(basis)
    declared = read_declared(root) if root else {}
    return Release(version, basis, inspected={**tables, "declared": declared})


def _read_source(root: Path) -> OptionTables:
    try:
        return read_server_args(root)
    except (UnreadableSourceError, SyntaxError, OSError):
        return live.ask_subprocess()


def _basis(version: Version, fields: Set[str]) -> str:
    """The catalogued release nearest by field set. The version string only breaks ties."""
    reported = catalogue.at_or_before(version)
    if reported and catalogue.snapshot("fields", reported).keys() == fields:
        return reported
    distances = {
        candidate: len(catalogue.snapshot("fields", candidate).keys() ^ fields)
        for candidate in reversed(catalogue.versions())
    }
    nearest = min(distances, key=lambda candidate: (distances[candidate], candidate != reported))
    if reported and distances[nearest] > len(fields):
        return reported  # the fields resemble no release, so they are no evidence
    floor = catalogue.versions()[0]
    # Builds without a tag call themselves 0.0.0 or 0.1.dev.
    if not reported and version >= Version("0.2") and distances[floor] == distances[nearest]:
        raise too_old(version)
    return nearest


def _assume_flags(tables: OptionTables, basis: str) -> None:
    """For a `ServerArgs` that declares no command line."""
    fields = tables["fields"]
    tables["choices"] = dict(catalogue.snapshot("choices", basis))
    tables["flags"] = {
        flag: record
        for flag, record in catalogue.snapshot("flags", basis).items()
        if record.get("field", implied_field(flag)) in fields
    }
    for name in fields.keys() - catalogue.snapshot("fields", basis).keys():
        kind = fields[name]["type"].removeprefix("None|")
        action = "store_true" if kind == "bool" else None
        add_argument(tables, [implied_flag(name)], {"action": action, "type": kind})
