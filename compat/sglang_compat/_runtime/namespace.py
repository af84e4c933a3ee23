"""SGLang's options in an argparse namespace: their attributes, and a record of what was typed.

The record is plain data, so a namespace pickles and prints. It holds no keys or passwords.
"""

from __future__ import annotations

import copy
from collections.abc import Container, Mapping
from typing import Any

from .._base.errors import CompatError, Problem, error_for, refusal
from .._base.redaction import is_secret
from .._options.rules import setting_of
from .._options.translation.merging import laid_over, release_meant
from .._releases import Release, catalogue
from .typed_flags import Typed, TypedFlags

# It does not start with a framework's prefix, since frameworks collect the attributes that do.
_RECORD = "_sglang_compat_"
_ABSENT = object()


def attribute(prefix: str, option: str) -> str:
    return prefix.replace("-", "_") + option


def record_name(prefix: str) -> str:
    return _RECORD + attribute(prefix, "flags")


def defaults_of(source: Release, skipped: Container[str]) -> dict[str, Any]:
    fields = (item for item in source.fields.items() if item[0] not in skipped)
    return {name: None if field.default is ... else field.default for name, field in fields}


def pending_problems(namespace: object) -> list[str]:
    records = (record for name, record in vars(namespace).items() if name.startswith(_RECORD))
    return [message for record in records for *_, message in record.get("problems", ())]


def from_arguments(namespace: object, *, prefix: str = "") -> dict[str, Any]:
    """Returns the options that the user typed or that your code assigned, without the defaults.

    Pass them on with the `written_for` that `add_arguments` got. You may assign an option by its
    name in any release, or by its long name. If no flag set an option and you assign its default,
    it counts as not set. An option that `written_for` lacks is returned too.
    """
    record = getattr(namespace, record_name(str(prefix)), None)
    if record is None:
        message = (
            f"This namespace has no SGLang flags with the prefix {prefix!r}. "
            "Call add_arguments on its parser, with the same prefix."
        )
        raise refusal("invalid", "prefix", message)
    if problems := record.get("problems"):
        raise error_for(Problem(kind, tuple(names), message) for kind, names, message in problems)
    return _with_assignments(record, _assigned(namespace, prefix, record))


def _assigned(namespace: object, prefix: str, record: Mapping[str, Any]) -> dict[str, Any]:
    """Options in any release's spelling, whose attributes are not as parsing left them."""
    expected = defaults_of(release_meant(record["written_for"]), record["skipped"])
    expected.update(record.get("shown", {}))
    assigned = {}
    for name in dict.fromkeys((*expected, *catalogue.table("fields"))):
        value = getattr(namespace, attribute(prefix, name), _ABSENT)
        is_ours = value is not _ABSENT and name not in record["skipped"]
        if is_ours and value != expected.get(name, _ABSENT):
            assigned[name] = value
    for long_name, name in record["long_names"].items():
        value = getattr(namespace, attribute(prefix, long_name), _ABSENT)
        if value is _ABSENT or value == expected.get(name, _ABSENT):
            continue
        if assigned.setdefault(name, value) != value:
            message = (
                f"{attribute(prefix, long_name)}={value!r} and {attribute(prefix, name)}="
                f"{assigned[name]!r} are the same option. Assign only one of them."
            )
            raise error_for([Problem("conflict", (long_name, name), message)])
    return assigned


def _with_assignments(
    record: Mapping[str, Any], assigned: Mapping[str, object]
) -> dict[str, object]:
    """An assignment changes what the namespace showed, however that was typed."""
    options, shown = (copy.deepcopy(record.get(part, {})) for part in ("options", "shown"))
    source = release_meant(record["written_for"])
    for setting in set(map(setting_of, assigned)):
        if seen := {n: shown[n] for n in setting.names if n in shown and n in source}:
            options = {n: value for n, value in options.items() if n not in setting.names} | seen
    return laid_over(options, assigned, source)


def add_flag(namespace: object, prefix: str, typed: Typed, flags: TypedFlags) -> None:
    """Brings the attributes up to date, since argparse does not always tell when it is done."""
    if flags.is_for_a_secret(typed):
        _set_attributes(namespace, prefix, flags.read([typed], {})[0])
        return
    record = dict(getattr(namespace, record_name(prefix)))  # the parser keeps the first one
    setattr(namespace, record_name(prefix), record)
    secrets_assigned, assigned = _split_secrets(_assigned(namespace, prefix, record))
    _append(record, typed, assigned)
    try:
        # A flag can change what earlier ones mean, so they are read together.
        options, view = flags.read([Typed(*e) for e in record["typed"]], record.get("preset", {}))
    except CompatError as error:
        # It is only kept, since a later flag may fix it.
        record["problems"] = [[p.kind, list(p.names), p.message] for p in error.problems]
        return
    secrets, options = _split_secrets(options)  # a config file may hold some
    _set_attributes(namespace, prefix, {n: secrets[n] for n in secrets.keys() - secrets_assigned})
    before = {**record.get("shown", {}), **assigned}
    defaults = defaults_of(flags.source, record["skipped"])
    shown = _show(namespace, prefix, _split_secrets(view)[1], before, defaults)
    record.update(options=options, shown=shown, problems=[])
    held = {**defaults, **shown}
    for long_name, name in record["long_names"].items():
        if name in held and hasattr(namespace, attribute(prefix, long_name)):
            setattr(namespace, attribute(prefix, long_name), held[name])


def _append(record: dict[str, Any], typed: Typed, assigned: Mapping[str, object]) -> None:
    """What `set_defaults`, or code after an earlier parse, has assigned lies under the flag."""
    if assigned and not record.get("problems"):
        record.update(preset=_with_assignments(record, assigned), typed=[])
    record["typed"] = [*record["typed"], list(typed)]


def _show(
    namespace: object,
    prefix: str,
    view: Mapping[str, object],
    before: Mapping[str, object],
    defaults: Mapping[str, object],
) -> dict[str, object]:
    """Makes the attributes hold `view` in place of `before`, and returns what they hold."""
    shown = {name: value for name, value in view.items() if name in defaults}
    reset = {name: defaults[name] for name in before if name in defaults}
    _set_attributes(namespace, prefix, {**reset, **shown})
    # An attribute in another release's spelling is among the options now, and is left as it is.
    return shown | {name: value for name, value in before.items() if name not in defaults}


def _set_attributes(namespace: object, prefix: str, options: Mapping[str, object]) -> None:
    for name, value in options.items():
        setattr(namespace, attribute(prefix, name), copy.deepcopy(value))


def _split_secrets(options: Mapping[str, object]) -> tuple[dict[str, object], dict[str, object]]:
    secrets = {name: value for name, value in options.items() if is_secret(name)}
    return secrets, {name: value for name, value in options.items() if name not in secrets}
