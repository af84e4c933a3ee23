"""What a builder was given, kept on the `ServerArgs` so that copies and pickles have it too.

Up to 0.5.18 the constructor overwrites its input, so the fields alone cannot tell. SGLang sends
`vars(args)` to its clients, so the record is plain data and holds no keys or passthrough values.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._base.errors import refusal
from .._base.redaction import is_secret
from .._options import Translation, identical, plain_copy
from .._options.rules import is_variable
from .._releases import Release, get_release, is_plain
from . import environment

_ATTRIBUTE = "_sglang_compat_origin"
_MODEL_CACHE = "model_config"
_CONTAINERS = (list, tuple, dict)


class Origin(NamedTuple):
    release: str
    written_for: str | None
    passthrough: list[str]
    given: dict[str, object]  # the options, as the caller spelt them
    translated: dict[str, object]  # the same, as the installed release means them
    fingerprints: dict[str, str]  # of the attributes that the builder left at no default
    variables: dict[str, str] | None = None  # those that stand for options

    def is_hidden(self, name: str) -> bool:
        return is_secret(name) or name in self.passthrough


def origin_for(
    options: Mapping[str, object], result: Translation, source: Release, passthrough: Iterable[str]
) -> Origin:
    """Call it before the constructor, which may change the values in `result`."""
    given, translated = dict(options), dict(result.kwargs)
    for change in result.changes:
        if change.kind == "dropped" and not change.exact:  # by strict=False
            given = {name: value for name, value in given.items() if name not in change.old}
        elif any(map(is_variable, change.new)) and not options.keys().isdisjoint(change.old):
            # Without such an option, the next builder would unset its variable.
            translated = {n: value for n, value in translated.items() if n not in change.new}
            translated.update({name: options[name] for name in change.old if name in options})
        elif change.new and any(map(is_variable, change.old)):
            # The variable may be missing in the process that rebuilds the object.
            given = {name: value for name, value in given.items() if name not in change.old}
            given.update({n: result.kwargs[n] for n in change.new if n in result.kwargs})
    if "dtype" in given and "dtype" in translated:
        given["dtype"] = translated["dtype"]  # it may be torch's own object
    release = get_release()
    written_for = None if source is release else str(source.version)
    origin = Origin(str(release.version), written_for, sorted(passthrough), {}, {}, {})
    for kept, values in ((origin.given, given), (origin.translated, translated)):
        kept.update(
            {n: plain_copy(value) for n, value in values.items() if not origin.is_hidden(n)}
        )
    return origin


def remember(args: object, origin: Origin) -> None:
    objects = {n for n, value in origin.translated.items() if not is_plain(value, _CONTAINERS)}
    # What has no fingerprint is read back from its field, as if it had been assigned.
    fingerprints = {
        name: fingerprint(value)
        for name, value in {**fields_not_at_default(args), **extra_attributes(args)}.items()
        if name not in objects and not origin.is_hidden(name)
    }
    vars(args)[_ATTRIBUTE] = origin._replace(
        given={n: value for n, value in origin.given.items() if is_plain(value, _CONTAINERS)},
        translated={n: value for n, value in origin.translated.items() if n not in objects},
        fingerprints=fingerprints,
        variables=environment.variables_for_options(),
    )._asdict()


def origin_of(args: object) -> Origin | None:
    """None if no builder made `args`."""
    if not hasattr(args, _ATTRIBUTE):
        return None
    origin, release = Origin(**vars(args)[_ATTRIBUTE]), get_release()
    if origin.release != str(release.version):
        message = (
            f"This ServerArgs was built for SGLang {origin.release}, but {release} is installed. "
            "Call options_of(args) where it was built, and build it again here with written_for."
        )
        raise refusal("invalid", "args", message)
    return origin


def require_server_args(args: object, function: str) -> None:
    if "ServerArgs" not in (cls.__name__ for cls in type(args).__mro__):
        message = f"{function}() takes a ServerArgs, not {type(args).__name__}."
        raise refusal("invalid", "args", message)


def field_names(args: Any) -> list[str]:
    if dataclasses.is_dataclass(args):
        return [field.name for field in dataclasses.fields(args) if field.init]
    return list(args.__struct_fields__)


def fields_not_at_default(args: object) -> dict[str, object]:
    fields = get_release().fields
    return {
        name: getattr(args, name)
        for name in field_names(args)
        if name not in fields or not identical(getattr(args, name), fields[name].default)
    }


def extra_attributes(args: object) -> dict[str, object]:
    """Public attributes that are no fields, without those in which SGLang caches a result."""
    known = {*field_names(args), *dir(type(args)), _MODEL_CACHE}
    return {n: value for n, value in vars(args).items() if n not in known and n[0] != "_"}


def fingerprint(value: object) -> str:
    """The same in every process, and another once the value is changed in place."""
    text = repr(sorted(map(repr, value)) if isinstance(value, (set, frozenset)) else value)
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
