"""Imports and members that are gone from a release, or that raise when they are called."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from ..._releases import Release, catalogue
from ..._releases.symbols import RETIRED, Place, Symbol, classes, lookup
from ..branches import holds, is_guarded
from ..facts import SERVE_MODULE, Import, MemberUse, Program
from ..findings import Diagnostic, Edit, Severity, not_checked
from ..probes import resolved
from ..project import Target
from ..registry import check

_OUTCOMES = {"write": "Setting it silently does nothing", "get": "This silently gives the default"}
_UNJUDGED = "attribute(s) of SGLang's objects that its source does not show"
_IF_IMPORT_FAILS: dict[str, tuple[Severity, str]] = {
    "raises": ("error", "It will raise ImportError."),
    "exits": ("error", "The command will exit."),
    "none": ("error", "The `except` hides that, and the name is silently None."),
    "fallback": ("error", "The import in its `except` fails too."),
    "handled": ("warning", "The `except` around it will run."),
}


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
        yield from _retired(found, use.position, release) if use.access == "call" else ()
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
        for found in _retired(symbol, position, release):
            yield found._replace(kind="import", also_at=(statement.statement,))


def _retired(symbol: Symbol, position: int, release: Release) -> Iterator[Diagnostic]:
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
    severity, outcome = _IF_IMPORT_FAILS[statement.failure]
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
