"""What a server's options must hold, and the keys that it gets."""

from __future__ import annotations

import os
import secrets
from collections.abc import Collection, Mapping
from typing import Any

from .._base.errors import refusal
from .._base.redaction import secrets_in
from .._client.connection import check_key
from .._draft.starting import for_draft
from .._options import source_release
from .._releases import Release, ReleaseLike, changes, get_release, routes
from .._runtime.model_path import require_model_path
from .._runtime.tokenizer_files import with_loadable_tokenizer
from .process.plan import LayerPlan, ServerPlan
from .worker import extension_name

ADMIN_KEY_VARIABLE = "SGLANG_ADMIN_API_KEY"
_KEYS = ("api_key", "admin_api_key")
GRPC_ONLY = ("grpc_mode", "smg_grpc_mode")
_RUST_SERVER = "SGLANG_RUST_SERVER"
_TRUE = ("1", "true", "yes", "y")


def plan_server(
    options: Mapping[str, Any],
    written_for: ReleaseLike | None,
    passthrough: Collection[str],
    strict: bool,
    worker_extension: object,
) -> ServerPlan:
    """For a server or an engine. `options` are translated already."""
    source = (
        None if written_for is None else str(source_release(written_for, get_release()).version)
    )
    if worker_extension is not None and not get_release().has(changes.CAPTURE_SERVER):
        message = f"worker_extension needs SGLang {changes.CAPTURE_SERVER.since} or later."
        raise refusal("unsupported", "worker_extension", message)
    layer = LayerPlan(source, worker_extension=extension_name(worker_extension))
    draft = for_draft(options, written_for, passthrough, strict)
    served = with_loadable_tokenizer(draft.applied_to(options))
    return ServerPlan(served, layer.with_hook(draft.repairs))


def check_extension(plan: LayerPlan, options: Mapping[str, Any], env: Mapping[str, str]) -> None:
    """For a server that listens. It runs the extension's methods for whoever has the admin key."""
    if plan.worker_extension is None:
        return
    if (options.get("tokenizer_worker_num") or 1) > 1:
        message = "worker_extension needs one tokenizer worker. Remove tokenizer_worker_num."
        raise refusal("conflict", "worker_extension", message)
    if not given_admin_key(options, env, get_release()):
        message = "A server with a worker extension needs an admin key. Give --admin-api-key."
        raise refusal("conflict", "admin_api_key", message)


def check_options(options: Mapping[str, Any], release: Release) -> None:
    require_model_path(options)
    if not 0 <= (options.get("port") or 0) <= 65535:
        raise refusal("invalid", "port", "port must be a number up to 65535.")
    for name in _KEYS:
        check_key(name, options.get(name))
        if options.get(name):
            _require_safe_key(name, options, release)


def _require_safe_key(name: str, options: Mapping[str, Any], release: Release) -> None:
    has_workers = (options.get("tokenizer_worker_num") or 1) > 1
    if has_workers and not release.has(changes.TOKENIZER_WORKERS_CHECK_KEYS):
        message = (
            f"{release} does not check {name} when tokenizer_worker_num is above 1. Use one "
            f"tokenizer worker, or {changes.TOKENIZER_WORKERS_CHECK_KEYS.since} or later."
        )
        raise refusal("conflict", name, message)
    # These servers do not use the app, in which SGLang checks the key and we hide it.
    others = [option for option in GRPC_ONLY if options.get(option)]
    if release.reads(_RUST_SERVER) and os.getenv(_RUST_SERVER, "").lower() in _TRUE:
        others.append(_RUST_SERVER)
    if others and not release.has(changes.SERVER_INFO_HIDES_KEYS):
        message = (
            f"With {others[0]}, {release} does not keep {name} safe, and may show it to every "
            f"client. Remove {name}, or {others[0]}."
        )
        raise refusal("conflict", name, message)


def secrets_of(options: Mapping[str, Any], env: Mapping[str, str]) -> list[str]:
    """What the log of a server or an engine must not show."""
    variables = {name: value for name, value in env.items() if name.endswith("_API_KEY")}
    return secrets_in({**variables, **options})


def admin_key_for(
    options: Mapping[str, Any],
    env: Mapping[str, str],
    release: Release,
    has_extension: bool = False,
) -> str | None:
    """The caller's key, or a random one if weight updates or a worker extension need a key."""
    if given := given_admin_key(options, env, release):
        return given
    uses_grpc = options.get("grpc_port") is not None  # gRPC allows no key
    if (has_extension or routes.updates_need_admin_key(release.basis)) and not uses_grpc:
        return secrets.token_hex(24)
    return None


def given_admin_key(
    options: Mapping[str, Any], env: Mapping[str, str], release: Release
) -> str | None:
    from_variable = env.get(ADMIN_KEY_VARIABLE) if release.reads(ADMIN_KEY_VARIABLE) else None
    return options.get("admin_api_key") or from_variable
