"""Keeps secrets and control characters out of everything that is shown or recorded."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from typing import Any

REDACTED = "<redacted>"
_SECRET_WORDS = frozenset({"key", "keys", "password", "passwd", "secret", "credentials"})
_SECRET_ENDINGS = (
    "storage_backend_extra_config",
    "external_linker_config",
    "watermark_config",
    "loader_extra_config",
    "_token",
)


# These count or log tokens and keys.
_HARMLESS = re.compile(r"(^sgl(ang)?_log_|_debug_log$|_(per|first)_token$|key_scheme$)")
_PASSWORD_IN_URL = re.compile(r"(://[^\s/:@]*:)[^\s/]*@")
_QUERY_OF_URL = re.compile(r"""(://[^\s?]{0,2000}\?)[^\s'"]+""")


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    lowered = name.lower().replace("-", "_")
    if _HARMLESS.search(lowered):
        return False
    return lowered.endswith(_SECRET_ENDINGS) or not _SECRET_WORDS.isdisjoint(lowered.split("_"))


def redact(values: Mapping[str, object], also: Container[str] = ()) -> dict[str, object]:
    shown = {}
    for name, value in values.items():
        is_hidden = value is not None and (name in also or is_secret(name))
        shown[name] = REDACTED if is_hidden else without_passwords(value)
    return shown


def without_passwords(value: Any) -> Any:
    """Any value may hold a URL. That may have a password, or a key or signature in its query."""
    if isinstance(value, str) and "://" in value:
        value = _PASSWORD_IN_URL.sub(rf"\1{REDACTED}@", value)
        return _QUERY_OF_URL.sub(rf"\1{REDACTED}", value)
    if type(value) in (list, tuple):
        return type(value)(map(without_passwords, value))
    if type(value) is dict:
        return {key: without_passwords(item) for key, item in value.items()}
    return value


def secrets_in(values: Mapping[str, object]) -> list[str]:
    texts = {name: value for name, value in values.items() if isinstance(value, str) and value}
    return [value for name, value in texts.items() if is_secret(name)]


def scrub(text: str, secrets: Iterable[str]) -> str:
    """For text that another program wrote, which may have quoted a secret."""
    forms = {form for s in secrets for form in (s, repr(s)[1:-1], json.dumps(s)[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, REDACTED)
    return str(without_passwords(text))


def show(values: Mapping[str, object], joint: str = ", ") -> str:
    """`a=1, b='x'`."""
    return joint.join(f"{name}={value!r}" for name, value in redact(values).items())


def printable(text: str) -> str:
    """File names and contents must not reach a terminal or a CI log as commands."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def without_keys(info: dict[str, Any]) -> dict[str, Any]:
    """By name, since a key such as "test" may also be a model's name, which a router needs."""
    safe: dict[str, Any] = _hidden_by_name(info, secrets_in(info))
    return safe


def _hidden_by_name(value: Any, secrets: list[str], name: object = None) -> Any:
    if name == "launch_command" and isinstance(value, str):  # each scheduler's state has one too
        return scrub(value, secrets)
    if isinstance(value, dict):
        return {key: _hidden_by_name(item, secrets, key) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_hidden_by_name(item, secrets) for item in value)
    is_key = isinstance(value, str) and value and isinstance(name, str) and is_secret(name)
    return REDACTED if is_key else value
