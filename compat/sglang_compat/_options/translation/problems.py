"""Words for refusals: the input, the release and the remedy."""

from __future__ import annotations

from functools import lru_cache

from ..._base.errors import Problem
from ..._base.redaction import show
from ..._base.suggestions import in_no_release, nearest
from ..._releases import Release, catalogue, every_release, implied_field, implied_flag
from ..rules.setting import Context, RefusedError, Setting, Values

_IF_PATCHED = "If your SGLang is patched to have it, add it to passthrough."


def describe(refused: RefusedError, setting: Setting, given: Values, context: Context) -> Problem:
    names = tuple(name for name in refused.names if name in given) or tuple(sorted(given))
    inputs = show({name: given[name] for name in names}, " and ")
    because = f": {refused.reason}" if refused.reason else ""
    if refused.kind == "conflict":
        message = f"{inputs} conflict{because or ': they control the same setting'}. Keep one."
    elif refused.kind == "invalid":
        message = f"{inputs} is not valid{because}."
    else:
        working = [r.basis for r in every_release() if _works(setting, given, context, r)]
        remedy = f"It works on {catalogue.spans(working)}" if working else "It works on no release"
        message = f"{context.release} does not support {inputs}{because}. {remedy}."
    return Problem(refused.kind, names, message)


def _works(setting: Setting, given: Values, context: Context, release: Release) -> bool:
    source = release if context.source is context.release else context.source
    try:
        setting.translate(given, context._replace(release=release, source=source))
    except RefusedError:
        return False
    return True


@lru_cache(maxsize=256)  # a suggestion is slow to find
def unknown_option(name: str, release: Release) -> Problem:
    flag = implied_flag(name.lstrip("-").lower())
    fields = catalogue.table("fields").keys() | release.fields.keys()
    aliases = [record.get("field") for record in catalogue.history("flags", flag)]
    shortened = f"{name}_size"
    likely = (n for n in (implied_field(flag), *aliases, shortened) if n in fields)
    suggestion = next(likely, None) or nearest(name, fields)
    return in_no_release("option", name, suggestion, _IF_PATCHED)


def unknown_flag(flag: str, release: Release) -> Problem:
    flags = catalogue.table("flags").keys() | release.table("flags").keys()
    dashed = implied_flag(flag.lstrip("-").lower())
    suggestion = dashed if dashed in flags else nearest(dashed, flags)
    return in_no_release("flag", flag, suggestion, _IF_PATCHED)
