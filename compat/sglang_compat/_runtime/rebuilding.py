"""From a `ServerArgs` back to its options, and on to a new one."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from .._options import plain_copy
from .._options.rules import RULES
from .._options.translation.merging import laid_over, release_meant
from .._releases import catalogue, get_release
from .._releases.changes import OWN_ATTRIBUTES
from . import environment
from .builders import build_server_args
from .origin import (
    Origin,
    extra_attributes,
    field_names,
    fields_not_at_default,
    fingerprint,
    origin_of,
    require_server_args,
)
from .recovery import recover_options
from .resolution import lookup_in


def options_of(args: object) -> dict[str, Any]:
    """Returns options that build the same `ServerArgs` again. It replaces `dataclasses.asdict`.

    The dict has every public option of the installed release, including the API keys, but not
    those that a variable sets. It keeps and refuses the same values as `replace`.
    """
    require_server_args(args, "options_of")
    release, origin = get_release(), origin_of(args)
    options = laid_over(origin.translated if origin else {}, _from_fields(args, origin), release)
    options = laid_over(options, _under_other_names(args, origin), release)
    # A default would contradict an option that is set in another spelling, or by a variable.
    others = (*environment.users_variables(), *(name for name in options if name not in release))
    set_otherwise = {spelling for name in others if name in RULES for spelling in RULES[name].names}
    defaults = {
        name: field.default
        for name, field in release.fields.items()
        if field.default is not ... and name not in set_otherwise and not name.startswith("_")
    }
    return {name: plain_copy(value) for name, value in {**defaults, **options}.items()}


def replace(args: object, /, **changes: object) -> Any:
    """Returns a new `ServerArgs` with these changes, by their names in any release.

    Use it instead of assignment, `dataclasses.replace` and `.override`. It merges the changes,
    like `merge_options`, into the options that `server_args` got, with the same `written_for` and
    `passthrough`. Values that SGLang computes are computed again. Copies and pickles work too.

    It keeps the random seed, and the options and public attributes that you assigned later.
    It raises `UnsupportedError` if SGLang would change such a value when it gets it as an option.
    Up to 0.5.18, that check builds a trial `ServerArgs`, which needs the model's config and the
    device. On those releases, if you built `args` without `server_args`, most values that SGLang
    computed count as your own: `mem_fraction_static` does not follow a change of `tp_size`.
    """
    require_server_args(args, "replace")
    origin = origin_of(args)
    written_for = origin.written_for if origin else None
    source = release_meant(written_for)
    options = origin.given if origin else {}
    renamed = _under_other_names(args, origin)
    for layer in (_from_fields(args, origin, replaced=changes), renamed, changes):
        options = laid_over(options, layer, source)
    passthrough = _passthrough(args, origin)
    new = build_server_args(options, written_for, passthrough, strict=True, subclass=type(args))
    for name, value in _added_attributes(args, origin).items():
        is_sglangs = origin is None and hasattr(new, name)
        if not is_sglangs and name not in renamed and name not in changes:
            vars(new)[name] = value  # some releases refuse plain assignment
    return new


def _from_fields(
    args: object, origin: Origin | None, replaced: Container[str] = ()
) -> dict[str, object]:
    """The options that only the fields can tell: all of them, if no builder made `args`."""
    values = _assigned(args, origin) if origin else fields_not_at_default(args)
    values = {name: value for name, value in values.items() if name not in replaced}
    seed = lookup_in(args)("random_seed")
    drawn = {} if seed is None else {"random_seed": seed}
    holds_its_input = hasattr(args, "resolve_once")
    if holds_its_input or (origin and all(map(origin.is_hidden, values))):
        return {**values, **drawn}

    def build(options: Mapping[str, object]) -> object:
        merged = laid_over(origin.translated if origin else {}, {**options, **drawn}, get_release())
        passthrough = _passthrough(args, origin)
        with environment.left_unchanged():
            return build_server_args(merged, None, passthrough, strict=True, subclass=type(args))

    return {**recover_options(args, values, build, were_assigned=origin is not None), **drawn}


def _assigned(args: object, origin: Origin) -> dict[str, object]:
    set_now = fields_not_at_default(args)
    return {
        name: getattr(args, name)
        for name in field_names(args)
        if (name in set_now or name in origin.fingerprints)
        and fingerprint(getattr(args, name)) != origin.fingerprints.get(name)
    }


def _passthrough(args: object, origin: Origin | None) -> list[str]:
    release = get_release()
    of_a_subclass = [name for name in field_names(args) if name not in release]
    return [*(origin.passthrough if origin else ()), *of_a_subclass]


def _added_attributes(args: object, origin: Origin | None) -> dict[str, object]:
    """Without those that the builder left there."""
    built = origin.fingerprints if origin else {}
    attributes = extra_attributes(args)
    return {n: value for n, value in attributes.items() if built.get(n) != fingerprint(value)}


def _under_other_names(args: object, origin: Origin | None) -> dict[str, object]:
    """Options that were assigned by their name in another release, which SGLang would ignore."""
    return {
        name: value
        for name, value in _added_attributes(args, origin).items()
        if name in catalogue.table("fields") and name not in OWN_ATTRIBUTES
    }
