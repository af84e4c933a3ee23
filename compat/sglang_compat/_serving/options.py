"""What a server's options must hold, and the keys that it gets."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from typing import Any

from .._base.errors import refusal
from .._base.redaction import secrets_in
from .._client.connection import check_key
from .._options import source_release
from .._releases import Release, ReleaseLike, changes, get_release, routes
from .._runtime.model_path import require_model_path
from .process.plan import LayerPlan

ADMIN_KEY_VARIABLE = "SGLANG_ADMIN_API_KEY"
_KEYS = ("api_key", "admin_api_key")


def plan_layer(written_for: ReleaseLike | None) -> LayerPlan:
    if written_for is None:
        return LayerPlan()
    return LayerPlan(str(source_release(written_for, get_release()).version))


def check_options(options: Mapping[str, Any], release: Release) -> None:
    require_model_path(options)
    if not 0 <= (options.get("port") or 0) <= 65535:
        raise refusal("invalid", "port", "port must be a number up to 65535.")
    has_workers = (options.get("tokenizer_worker_num") or 1) > 1
    for name in _KEYS:
        check_key(name, options.get(name))
        if (
            options.get(name)
            and has_workers
            and not release.has(changes.TOKENIZER_WORKERS_CHECK_KEYS)
        ):
            message = (
                f"{release} does not check {name} when tokenizer_worker_num is above 1. Use one "
                f"tokenizer worker, or {changes.TOKENIZER_WORKERS_CHECK_KEYS.since} or later."
            )
            raise refusal("conflict", name, message)
        if (
            options.get(name)
            and options.get("grpc_mode")
            and release.has(changes.GRPC_MODE_SHOWS_KEYS)
        ):
            message = (
                f"With grpc_mode, {release} does not check {name}, and shows it to every client. "
                f"Remove {name}, or serve HTTP."
            )
            raise refusal("conflict", name, message)


def secrets_of(options: Mapping[str, Any], env: Mapping[str, str]) -> list[str]:
    """What the log of a server or an engine must not show."""
    variables = {name: value for name, value in env.items() if name.endswith("_API_KEY")}
    return secrets_in({**variables, **options})


def admin_key_for(
    options: Mapping[str, Any], env: Mapping[str, str], release: Release
) -> str | None:
    """The caller's key, or a random one if the release needs a key for weight updates."""
    from_variable = env.get(ADMIN_KEY_VARIABLE) if release.reads(ADMIN_KEY_VARIABLE) else None
    given: str | None = options.get("admin_api_key") or from_variable
    if given:
        return given
    uses_grpc = options.get("grpc_port") is not None  # gRPC allows no key
    if routes.updates_need_admin_key(release.basis) and not uses_grpc:
        return secrets.token_hex(24)
    return None
