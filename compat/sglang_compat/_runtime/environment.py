"""Translates `os.environ`, and remembers which of its entries are the user's."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager

from .._base.errors import warn_once
from .._options import Change, Translation, Translator, announce
from .._options.rules import KEPT_VARIABLES, is_sglang_variable, is_variable, setting_of
from .._releases import Release, ReleaseLike, changes, get_release
from . import inherited_state
from .inherited_state import Edit

_IMBALANCE_OLD = "SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK"
_IMBALANCE_NEW = "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"
_TRANSPORT = "SGLANG_USE_CUDA_IPC_TRANSPORT"

_lock = threading.RLock()
# What builders and SGLang made of variables. It is read from `inherited_state` before use.
_edits: dict[str, Edit] = {}


def apply_env(*, written_for: ReleaseLike | None = None) -> Translation:
    """Rewrites `os.environ` for the installed release, and returns the `Translation`.

    Call it first if you import SGLang yourself, because SGLang reads some variables at import.
    A variable that became an option stays in place, and `server_args` turns it into that option.
    """
    release = get_release()
    with _lock:
        # What a builder has dealt with stays, for the engine that may be about to start.
        own = {name: value for name, value in users_variables().items() if name not in _edits}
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
        for name in _edits.keys() - own.keys() - result.env.keys():
            _restore_users_value(name)  # an earlier builder's options implied it, and these do not
        edits = {
            name: edit
            for change in result.changes
            for name, edit in _edits_for(change, own, result, release).items()
        }
        _write(result, release, staying=[name for name in edits if edits[name].written])
        _edits.update(edits)
        _expect_transport(result, release)
        inherited_state.write(_edits)


def users_variables() -> dict[str, str]:
    """The environment as it would be if no builder had run."""
    release = get_release()
    with _lock:
        _load_inherited_state()
        for name in [n for n, edit in _edits.items() if os.environ.get(n) != edit.written]:
            del _edits[name]  # the user has changed it since
        edited = {**os.environ, **{name: edit.users for name, edit in _edits.items()}}
    environment = {name: value for name, value in edited.items() if value is not None}
    environment.pop(inherited_state.VARIABLE, None)
    copies = release.has(changes.IMBALANCE_CHECK_IS_COPIED) and _sglang_is_imported()
    copied = environment.get(_IMBALANCE_NEW)
    if copies and copied is not None and copied == environment.get(_IMBALANCE_OLD):
        del environment[_IMBALANCE_NEW]
    if _writes_transport(release) and _sglang_is_imported():
        environment.pop(_TRANSPORT, None)
    return environment


def variables_for_options() -> dict[str, str]:
    """The variables that stand for options of the last builder, or for its `written_for`."""
    with _lock:
        _load_inherited_state()
        return {
            name: os.environ[name]
            for name, (written, users) in _edits.items()
            if written not in (None, users) and written == os.environ.get(name)
            if name in KEPT_VARIABLES or (_is_also_an_option(name) and name != _TRANSPORT)
        }


def restore_variables_for_options(variables: Mapping[str, str]) -> None:
    """For a `ServerArgs` that was built in another process, or before another one."""
    with _lock:
        for name in variables_for_options():
            _restore_users_value(name)
        for name, value in variables.items():
            if name not in os.environ:
                os.environ[name] = value
                _edits[name] = Edit(value, None)
            elif os.environ[name] != value:
                warn_once(
                    f"This ServerArgs was built with {name}={value}, but {name} is "
                    f"{os.environ[name]} in this process. The value of this process is used."
                )
        inherited_state.write(_edits)


def _load_inherited_state() -> None:
    secret = {n: e for n, e in _edits.items() if not inherited_state.is_safe_to_inherit(n, e)}
    edits = {**secret, **inherited_state.read()}
    _edits.clear()
    _edits.update(edits)


def _restore_users_value(name: str) -> None:
    users = _edits.pop(name).users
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
        _edits[_TRANSPORT] = Edit("1" if is_on else "0", None)


def _edits_for(
    change: Change, own: Mapping[str, str], result: Translation, release: Release
) -> dict[str, Edit]:
    written = list(filter(is_variable, change.new))
    if written:
        is_renamed = change.old and all(map(is_variable, change.old))
        return {} if is_renamed else {n: Edit(result.env[n], own.get(n)) for n in written}
    # A variable that became an option stays if it can, for workers that get variables by name.
    edits = {}
    for name in change.old:
        if name not in result.unset or not _is_also_an_option(name) or not own[name]:
            continue
        edits[name] = Edit(None if release.rejects(name) else own[name], own[name])
        if release.rejects(name) and name in os.environ and change.new:
            warn_once(
                f"{release} does not start while {name} is set, so it was removed from os.environ. "
                f"Pass {', '.join(change.new)} instead. Or, for a worker that gets variables by "
                f"name, forward {inherited_state.VARIABLE} too."
            )
    return edits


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
                    written, users = _edits.get(name, (None, None))
                    earlier = before.get(name)
                    _edits[name] = Edit(value, users if earlier == written else earlier)
            inherited_state.write(_edits)


@contextmanager
def left_unchanged() -> Iterator[None]:
    """For a `ServerArgs` that is resolved only to look at it: that sets variables too."""
    importlib.import_module("sglang.srt.server_args")  # what the import sets holds for all
    with _lock:
        before, edits = dict(os.environ), dict(_edits)
        try:
            yield
        finally:
            for name in os.environ.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)
            _edits.clear()
            _edits.update(edits)


def _sglang_is_imported() -> bool:
    return any(f"sglang.srt.{module}" in sys.modules for module in ("environ", "server_args"))


def _write(result: Translation, release: Release, staying: Container[str] = ()) -> None:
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
        if name not in staying:
            os.environ.pop(name, None)
    os.environ.update(updates)
