"""Translates `os.environ`, and remembers which of its entries are the user's."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._base.errors import warn_once
from .._options import Change, Translation, Translator, announce
from .._options.rules import is_sglang_variable, is_variable, setting_of
from .._releases import Release, ReleaseLike, changes, get_release
from . import inherited_state

_IMBALANCE_OLD = "SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK"
_IMBALANCE_NEW = "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"
_TRANSPORT = "SGLANG_USE_CUDA_IPC_TRANSPORT"

_lock = threading.RLock()
# Both tables are read from `inherited_state` before use. Only secrets live here alone.
# Variables that became options: gone from os.environ, but still input for later builders.
_consumed: dict[str, str] = {}
# Variables that a builder or SGLang derived from options: the value written, and the one before.
_derived: dict[str, tuple[str, str | None]] = {}


def apply_env(*, written_for: ReleaseLike | None = None) -> Translation:
    """Rewrite `os.environ` for the installed release. Call it before importing SGLang.

    A variable that became an option is left in place, for a builder to consume.
    """
    release = get_release()
    with _lock:
        _load_inherited_state()
        own = _users_variables(release, dict(os.environ))
        # What a builder derived stays, for the engine that may be about to start.
        own = {name: value for name, value in own.items() if name not in _derived}
        result = Translator(release, written_for).variables(own)
        moved = [change for change in result.changes if not all(map(is_variable, change.new))]
        for change in moved:
            warn_once(
                f"On {release}, an option replaces {', '.join(change.old)}: pass "
                f"{', '.join(change.new)} instead, or build with sglang_compat.server_args."
            )
        if moved:
            left = [name for change in moved for name in change.old]
            result = Translator(release, written_for, passthrough=left).variables(own)
        announce(result.changes)
        _write(result, release)
    return result


def prepare(
    options: Mapping[str, object],
    written_for: ReleaseLike | None,
    passthrough: object,
    strict: bool,
) -> Translation:
    """Translate options and `os.environ` together. Nothing is changed until `commit`.

    The result's `kwargs` and `env` are complete: a child that gets both needs nothing else.
    """
    result = Translator(None, written_for, passthrough, strict).keywords(options, users_variables())
    announce(result.changes)
    return result


def commit(result: Translation) -> None:
    release = get_release()
    with _lock:
        own = users_variables()
        for name in _derived.keys() - result.env.keys():
            _restore_users_value(name)  # an earlier builder's options implied it, and these do not
        for change in result.changes:
            _remember(change, own, result)
        _write(result, release)
        _expect_transport(result, release)
        inherited_state.write(_consumed, _derived)


def users_variables() -> dict[str, str]:
    """The environment as it would be if no builder had run."""
    with _lock:
        _load_inherited_state()
        return _users_variables(get_release(), {**_consumed, **os.environ})


def variables_for_options() -> dict[str, str]:
    """The variables that stand for options of the last builder."""
    with _lock:
        _load_inherited_state()
        return {
            name: written
            for name, (written, _) in _derived.items()
            if _is_also_an_option(name) and os.environ.get(name) == written and name != _TRANSPORT
        }


def restore_variables_for_options(variables: Mapping[str, str]) -> None:
    """For a `ServerArgs` that was built in another process, or before another one."""
    with _lock:
        for name in variables_for_options():
            _restore_users_value(name)
        for name, value in variables.items():
            if name not in os.environ:
                os.environ[name] = value
                _derived[name] = (value, None)
            elif os.environ[name] != value:
                warn_once(
                    f"This ServerArgs was built with {name}={value}, but {name} is "
                    f"{os.environ[name]} in this process. The value of this process is used."
                )
        inherited_state.write(_consumed, _derived)


def _load_inherited_state() -> None:
    consumed, derived = inherited_state.read()
    _refill(_consumed, {**_secrets_in(_consumed), **consumed})
    _refill(_derived, {**_secrets_in(_derived), **derived})
    for name in list(_consumed):
        bare = name.partition("_")[2]
        if any(n in os.environ and n not in _derived for n in (f"SGL_{bare}", f"SGLANG_{bare}")):
            del _consumed[name]  # it was set again since


def _secrets_in(table: Mapping[str, object]) -> dict[str, object]:
    return {
        n: value for n, value in table.items() if not inherited_state.is_safe_to_inherit(n, value)
    }


def _refill(table: dict[str, Any], entries: Mapping[str, object]) -> None:
    table.clear()
    table.update(entries)


def _restore_users_value(name: str) -> None:
    users = _derived.pop(name)[1]
    os.environ.pop(name, None)
    if users is not None:
        os.environ[name] = users


def _is_also_an_option(variable: str) -> bool:
    return not all(map(is_variable, setting_of(variable).names))


def _writes_transport(release: Release) -> bool:
    """Every resolution sets this variable, and from 0.5.19 that may be long after the builder."""
    return "mm_feature_transport" in release and release.reads(_TRANSPORT)


def _expect_transport(result: Translation, release: Release) -> None:
    """Without this, a child that has not imported SGLang yet would take it for the user's."""
    if _writes_transport(release) and _TRANSPORT not in os.environ:
        is_on = result.kwargs.get("mm_feature_transport") == "cuda_ipc"
        _derived[_TRANSPORT] = ("1" if is_on else "0", None)


def _remember(change: Change, own: Mapping[str, str], result: Translation) -> None:
    # Whether a variable may be dropped can depend on the options, so later builders see it too.
    if not any(map(is_variable, change.new)):
        _consumed.update({n: own[n] for n in change.old if n in own and _is_also_an_option(n)})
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
            _load_inherited_state()
            for name, value in os.environ.items():
                is_sglangs = is_sglang_variable(name) and name != inherited_state.VARIABLE
                if is_sglangs and before.get(name) != value:
                    written, users = _derived.get(name, (None, None))
                    earlier = before.get(name)
                    _derived[name] = (value, users if earlier == written else earlier)
            inherited_state.write(_consumed, _derived)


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
            _refill(_consumed, consumed)
            _refill(_derived, derived)


def _users_variables(release: Release, environment: dict[str, str]) -> dict[str, str]:
    environment.pop(inherited_state.VARIABLE, None)
    for name, (written, users) in list(_derived.items()):
        if environment.get(name) != written:
            del _derived[name]
        elif users is None:
            del environment[name]
        else:
            environment[name] = users
    copies = release.has(changes.IMBALANCE_CHECK_IS_COPIED) and _sglang_is_imported()
    copied = environment.get(_IMBALANCE_NEW)
    if copies and copied is not None and copied == environment.get(_IMBALANCE_OLD):
        del environment[_IMBALANCE_NEW]
    if _writes_transport(release) and _sglang_is_imported():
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
            f"SGLang reads {', '.join(late)} when it is imported. It is already imported, so this "
            "process may ignore the value. Call sglang_compat.apply_env() before importing sglang."
        )
    for name in result.unset:
        os.environ.pop(name, None)
    os.environ.update(updates)
