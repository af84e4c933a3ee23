"""Translates `os.environ`, and remembers which of its entries are the user's."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._errors import warn_once
from .._releases import Release, ReleaseLike, get_release
from .._rules import is_sglang_variable, setting_of
from .._rules.model import is_variable
from .._translation import announce, source_release, translate_quietly
from .._translation.result import Change, Translation

_IMBALANCE_OLD = "SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK"
_IMBALANCE_NEW = "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"
_TRANSPORT = "SGLANG_USE_CUDA_IPC_TRANSPORT"

_lock = threading.RLock()
# Variables that became options: gone from os.environ, but still input for later builders.
_consumed: dict[str, str] = {}
# Variables that a builder or SGLang derived from options: the value written, and the one before.
_derived: dict[str, tuple[str, str | None]] = {}


def apply_env(*, written_for: ReleaseLike | None = None) -> Translation:
    """Rewrite `os.environ` for the installed release. Call it before importing SGLang.

    A variable that became an option is left in place, for a builder to consume.
    """
    release = get_release()
    source = source_release(written_for, release)
    with _lock:
        own = _users_variables(release, dict(os.environ))
        result = translate_quietly(None, None, own, release, source, (), True)
        moved = [change for change in result.changes if not all(map(is_variable, change.new))]
        for change in moved:
            warn_once(
                f"{release} takes {', '.join(change.old)} as an option: pass "
                f"{', '.join(change.new)} instead, or build with sglang_compat.server_args."
            )
        if moved:
            left = [name for change in moved for name in change.old]
            result = translate_quietly(None, None, own, release, source, left, True)
        announce(result.changes)
        _write(result, release)
    return result


def prepare(
    options: Mapping[str, Any], written_for: ReleaseLike | None, passthrough: object, strict: bool
) -> Translation:
    """Translate options and `os.environ` together. Nothing is changed until `commit`."""
    release = get_release()
    source = source_release(written_for, release)
    with _lock:
        own = _users_variables(release, {**_consumed, **os.environ})
    result = translate_quietly(options, None, own, release, source, passthrough, strict)
    announce(result.changes)
    return result


def commit(result: Translation) -> None:
    release = get_release()
    with _lock:
        own = _users_variables(release, {**_consumed, **os.environ})
        for name in _derived.keys() - result.env.keys():
            # An earlier builder's options implied it, and these do not.
            users = _derived.pop(name)[1]
            os.environ.pop(name, None)
            os.environ.update({} if users is None else {name: users})
        for change in result.changes:
            _remember(change, own, result)
        _write(result, release)


def _remember(change: Change, own: Mapping[str, str], result: Translation) -> None:
    # Whether a variable may be dropped can depend on the options, so later builders see it too.
    if not any(map(is_variable, change.new)):
        gone = (name for name in change.old if name in own)
        _consumed.update(
            {n: own[n] for n in gone if not all(map(is_variable, setting_of(n).names))}
        )
    elif not all(map(is_variable, change.old)):
        for name in filter(is_variable, change.new):
            _derived[name] = (result.env[name], own.get(name))


@contextmanager
def tracking_sglangs_writes() -> Iterator[None]:
    """Resolving `ServerArgs` sets variables, which a later builder must not take for input."""
    importlib.import_module("sglang.srt.server_args")  # what the import sets holds for all
    before = dict(os.environ)
    try:
        yield
    finally:
        with _lock:
            for name, value in os.environ.items():
                if is_sglang_variable(name) and before.get(name) != value:
                    written, users = _derived.get(name, (None, None))
                    earlier = before.get(name)
                    _derived[name] = (value, users if earlier == written else earlier)


@contextmanager
def left_unchanged() -> Iterator[None]:
    """For a `ServerArgs` that is resolved only to look at it: that sets variables too."""
    importlib.import_module("sglang.srt.server_args")  # what the import sets holds for all
    with _lock:
        before, consumed, derived = dict(os.environ), dict(_consumed), dict(_derived)
        try:
            yield
        finally:
            for name in os.environ.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)
            _consumed.clear()
            _consumed.update(consumed)
            _derived.clear()
            _derived.update(derived)


def _users_variables(release: Release, environment: dict[str, str]) -> dict[str, str]:
    for name, (written, users) in list(_derived.items()):
        if environment.get(name) != written:
            del _derived[name]
        elif users is None:
            del environment[name]
        else:
            environment[name] = users
    # These releases copy the old name over the new one at import, without negating it.
    copies = release.since("0.5.7") and not release.since("0.5.18") and _sglang_is_imported()
    if copies and environment.get(_IMBALANCE_NEW, 0) == environment.get(_IMBALANCE_OLD):
        del environment[_IMBALANCE_NEW]
    # Every resolution sets this one, and from 0.5.19 that may happen long after the builder.
    if "mm_feature_transport" in release and release.reads(_TRANSPORT) and _sglang_is_imported():
        environment.pop(_TRANSPORT, None)
    return environment


def _sglang_is_imported() -> bool:
    return any(f"sglang.srt.{module}" in sys.modules for module in ("environ", "server_args"))


def _write(result: Translation, release: Release) -> None:
    updates = {
        name: value
        for name, value in result.env.items()
        if is_sglang_variable(name) and os.environ.get(name) != value
    }
    late = [name for name in updates if release.variable(name).get("read") == "import"]
    if late and _sglang_is_imported():
        warn_once(
            f"SGLang reads {', '.join(late)} when it is imported, and it already is, so this "
            "process may ignore the value. Call sglang_compat.apply_env() before importing sglang."
        )
    for name in result.unset:
        os.environ.pop(name, None)
    os.environ.update(updates)
