"""Words for refusals: the input, the release and the remedy."""

from __future__ import annotations

from collections.abc import Iterable

from .._errors import Problem
from .._redaction import show
from .._releases import Release, catalogue
from .._releases.catalogue.records import implied_field, implied_flag
from .._releases.named import every_release
from .._rules.setting import Context, RefusedError, Setting, Values


def describe(refused: RefusedError, setting: Setting, given: Values, context: Context) -> Problem:
    names = tuple(name for name in refused.names if name in given) or tuple(sorted(given))
    inputs = show({name: given[name] for name in names}, " and ")
    because = f": {refused.reason}" if refused.reason else ""
    if refused.kind == "conflict":
        message = f"{inputs} conflict{because or ': they are one setting'}. Keep one."
    elif refused.kind == "invalid":
        message = f"{inputs} is not valid{because}."
    else:
        working = [r.basis for r in every_release() if _works(setting, given, context, r)]
        remedy = f"It works on {catalogue.spans(working)}" if working else "No release can do it"
        message = f"{context.release} cannot do {inputs}{because}. {remedy}."
    return Problem(refused.kind, names, message)


def _works(setting: Setting, given: Values, context: Context, release: Release) -> bool:
    source = release if context.source is context.release else context.source
    try:
        setting.translate(given, context._replace(release=release, source=source))
    except RefusedError:
        return False
    return True


def unknown_option(name: str, release: Release) -> Problem:
    flag = implied_flag(name.lstrip("-").lower())
    fields = catalogue.table("fields").keys() | release.fields.keys()
    aliases = [record.get("field") for record in catalogue.history("flags", flag)]
    shortened = f"{name}_size"
    likely = (n for n in (implied_field(flag), *aliases, shortened) if n in fields)
    return _unknown("option", name, next(likely, None) or nearest(name, fields))


def unknown_flag(flag: str, release: Release) -> Problem:
    flags = catalogue.table("flags").keys() | release.table("flags").keys()
    dashed = implied_flag(flag.lstrip("-").lower())
    return _unknown("flag", flag, dashed if dashed in flags else nearest(dashed, flags))


def nearest(name: str, names: Iterable[str]) -> str | None:
    import difflib  # needed only on the way to an error

    return next(iter(difflib.get_close_matches(name[:100], sorted(names), n=1)), None)


def _unknown(noun: str, name: str, suggestion: str | None) -> Problem:
    # The value is never shown: a misspelt name may hold a secret.
    hint = f" Did you mean {suggestion}?" if suggestion else ""
    remedy = "If a patched build has it, name it in passthrough."
    return Problem("unknown", (name,), f"No SGLang release has the {noun} {name}.{hint} {remedy}")
