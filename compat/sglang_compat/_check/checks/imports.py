"""Whether an import from SGLang resolves on a release, and where the name went."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from ..._releases import Release, catalogue
from ..._releases.symbols import RETIRED, Place, Symbol, classes, lookup
from ..branches import holds, is_guarded
from ..facts import SERVE_MODULE, Import
from ..findings import Diagnostic, Edit, Severity, not_checked
from ..project import Target
from ..registry import check

_OUTCOMES: dict[str, tuple[Severity, str]] = {
    "raises": ("error", "It will raise ImportError."),
    "exits": ("error", "The command will exit."),
    "none": ("error", "The `except` hides that, and the name is silently None."),
    "fallback": ("error", "The import in its `except` fails too."),
    "handled": ("warning", "The `except` around it will run."),
}


@check("import", on=Import)
def check_import(statement: Import, target: Target) -> Iterator[Diagnostic]:
    release = target.release
    module, name, position = statement.module, statement.name, statement.position
    symbol = lookup.find_in(module, name, release.basis)
    if symbol is None:
        if statement.failure != "fallback" or _was_the_one_in_use(statement, target):
            yield _unresolved(statement, release)
    elif symbol.kind == "unknown" and not name.startswith("__"):
        yield not_checked(position, "import(s) that SGLang's source does not decide")
    else:
        for found in check_retired(symbol, position, release):
            yield found._replace(kind="import", also_at=(statement.statement,))


def check_retired(symbol: Symbol, position: int, release: Release) -> Iterator[Diagnostic]:
    if (retired := RETIRED.get(symbol.place.path)) and release.since(retired.since):
        message = f"{symbol.place.name} imports on {release}, but raises an error when called."
        advice = f"Use the replacement, {retired.difference}."
        yield Diagnostic(position, "error", "call", f"{message} {advice}", retired.replacement)


def _was_the_one_in_use(statement: Import, target: Target) -> bool:
    """Whether it worked before, and its fallback does not work now."""
    has_fallback = holds(statement.fallback, target.release) is not False
    working = [] if has_fallback else _releases_with(statement.module, statement.name)
    return not set(working).isdisjoint(target.old_releases)


def _unresolved(statement: Import, release: Release) -> Diagnostic:
    module, name = statement.module, statement.name
    severity, outcome = _OUTCOMES[statement.failure]
    written = f"`from {module} import {name}`" if name else f"The module {module}"
    if module == SERVE_MODULE and statement.failure == "exits":
        written = "The command `sglang serve`"
    message = f"{written} does not {'resolve' if name else 'exist'} on {release}. {outcome}"
    working = _releases_with(module, name)
    replacement = edit = home = None
    if working:
        message += f" It works on {catalogue.spans(working)}."
        home = classes.home_of(Place(module, name).path, release.basis)
    else:
        # An import that no release has may be a fork's, and mean something else. So no fix.
        message += " No release has it."
        if statement.failure == "none":
            severity = "warning"
        if name and (namesakes := lookup.definitions_named(name, release.basis)):
            nearest = min(sorted(place.module for place in namesakes), key=len)
            replacement = f"from {nearest} import {name}"
    if home and name:
        package, heir = home
        if not heir:  # it is now a module
            package, _, heir = package.rpartition(".")
        replacement = f"from {package} import {heir.partition('.')[0]}"
        if heir == name and statement.module_place and not is_guarded(statement.branch):
            edit = Edit(statement.module_place, package)
        message += f" sglang_compat.symbol({f'{module}.{name}'!r}) finds it on every release."
    elif home:
        replacement = f"-m {home.path}" if statement.failure == "exits" else f"import {home.path}"
    position, also_at = statement.position, (statement.statement,)
    return Diagnostic(position, severity, "import", message, replacement, edit, also_at)


@lru_cache(maxsize=1024)
def _releases_with(module: str, name: str) -> list[str]:
    return [v for v in catalogue.versions() if lookup.is_known(lookup.find_in(module, name, v))]
