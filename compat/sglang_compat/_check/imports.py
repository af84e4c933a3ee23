"""Whether an import from SGLang resolves on a release, and where the name went."""

from __future__ import annotations

from functools import partial

from .._releases import Release, catalogue
from .._releases.symbols import lookup
from .._releases.symbols.lineage import are_rivals, meanings, whereabouts
from .._releases.symbols.records import Place
from .._releases.symbols.renames import RETIRED
from .model import Edit, Import, Remark


def judge_import(statement: Import, release: Release) -> Remark | None:
    module, name, position = statement[:3]
    written = f"from {module} import {name}" if name else f"import {module}"
    error = partial(Remark, position, "error", "import", also_at=(statement.statement,))
    symbol = lookup.find_in(module, name, release.basis)
    retirement = RETIRED.get(symbol.place.path) if symbol else None
    if retirement and release.since(retirement.since):
        message = f"{name} imports on {release}, but always raises when it is called"
        return error(message, retirement.replacement)
    if symbol and symbol.kind == "unknown" and not name.startswith("__"):
        message = f"`{written}` is unchecked: the source of {release} does not show if it resolves"
        return error(message)._replace(severity="note", kind="dynamic")
    if symbol:
        return None
    message = f"`{written}` does not resolve on {release}"
    if statement.guarded:
        message += ", and the guard around it hides that"
    working = [v for v in catalogue.versions() if lookup.is_known(lookup.find_in(module, name, v))]
    if name and not working and (namesakes := lookup.definitions_named(name, release.basis)):
        # An import that no release has may be a fork's, and mean something else. So no fix.
        homes = sorted((place.module for place in namesakes), key=lambda home: (len(home), home))
        message += f": that name is in {' and '.join(homes[:3])}"
        return error(message, f"from {homes[0]} import {name}")
    home = _home(Place(module, name), release) if working else None
    if home and name and _as_import(home).name == name:
        package = _as_import(home).module
        span = None if statement.guarded else statement.module_span
        edits = (Edit(span, package),) if span else ()
        return error(f"{message}: it is in {package}", f"from {package} import {name}", edits)
    message += f"; it does on {catalogue.spans(working)}" if working else ""
    if home is None:
        return error(message)
    package, heir = _as_import(home)
    replacement = (
        f"from {package} import {heir.partition('.')[0]}" if name else f"import {home.path}"
    )
    return error(f"{message}, and {home.name or home.module} replaces it", replacement)


def _home(place: Place, release: Release) -> Place | None:
    found = meanings(place.path)
    return None if are_rivals(found) else whereabouts(found).get(release.basis)


def _as_import(place: Place) -> Place:
    """A module, as a name in its package."""
    package, _, last = place.module.rpartition(".")
    return place if place.name else Place(package, last)
