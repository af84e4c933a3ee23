"""Options whose name stayed while their meaning, or what they need, changed."""

from __future__ import annotations

from collections.abc import Mapping

from ..._releases import Release
from .data_parallel import DataParallel
from .setting import NOTHING, Context, Lookup, RefusedError, Replacement, Values, ValueSetting
from .single_value import SingleValue
from .spellings import Spelling
from .variables import Retired

_NEVER = "never"
_LARGEST_DEFAULT_CHUNK = 16384  # SGLang chooses it by the memory of the GPU
_RUST_SERVER = "SGLANG_RUST_SERVER"


class HostReceiveThreshold(ValueSetting):
    """The neutral value is the usage from which the host receives, or `_NEVER`."""

    names = ("disaggregation_decode_host_receive_threshold",)
    summary = "on 0.5.21, 0 turns it off; from 0.5.22, 1 turns it off and 0 means always"

    @staticmethod
    def _off(release: Release) -> float:
        return 1.0 if release.since("0.5.22") else 0.0

    def read(self, given: Values, context: Context) -> object:
        (name,) = self.names
        raw = given.get(name)
        author = next((r for r in (context.source, context.release) if name in r), None)
        means_off = (0, 1) if author is None else (self._off(author),)  # each was a default
        return _NEVER if raw is None or raw in means_off else raw

    def write(self, value: object, given: Values, context: Context) -> Replacement:
        (name,), release = self.names, context.release
        if value == _NEVER and name not in release:
            return Replacement(NOTHING, f"{release} lacks this feature, so it is always off")
        if value == _NEVER:
            return Replacement({name: self._off(release)}, f"this value turns it off on {release}")
        if name not in release:
            raise RefusedError("unsupported", given)
        if value == self._off(release):
            raise RefusedError("unsupported", given, "on that release, this value turns it off")
        return Replacement({name: value})

    def for_source(self, name: str, value: object, context: Context) -> object:
        return self.translate({name: value}, context.backwards()).values[name]

    def change_of_meaning(self, old: Release, new: Release) -> str | None:
        changed = self._off(old) != self._off(new)
        return f"{self._off(new):g} turns it off, not {self._off(old):g}" if changed else None


class NeedsVariable(SingleValue):
    """From the release `since`, SGLang raises if the option is set and `variable` is off."""

    def __init__(self, name: str, variable: str, *, since: str, because: str) -> None:
        super().__init__(name, summary=f"from {since} it needs {variable}=1, {because}")
        self._variable, self._since = variable, since

    def translate(self, given: Values, context: Context) -> Replacement:
        is_set = any(value is not None for value in given.values())
        if is_set and not context.is_on(self._variable) and context.release.since(self._since):
            how = "; pass the variable in env=" if context.env is None else ""
            raise RefusedError("unsupported", given, self.summary + how)
        return super().translate(given, context)

    def change_of_meaning(self, old: Release, new: Release) -> str | None:
        return self.summary if new.since(self._since) and not old.since(self._since) else None


class GrpcPortVariable(Retired):
    def translate(self, given: Values, context: Context) -> Replacement:
        written = super().translate(given, context)
        if not any(given.values()):
            return written
        # In the older gRPC mode, it starts no second server on any release.
        in_grpc_mode = context.option("grpc_mode") or context.option("smg_grpc_mode")
        meant_to_start, starts = context.source.since("0.5.16"), context.release.since("0.5.16")
        if starts and not meant_to_start and not in_grpc_mode:
            reason = (
                f"it starts no server on {context.source}, but would start one on {context.release}"
            )
            return Replacement(NOTHING, reason, exact=context.options is not None)
        if meant_to_start and not starts and not in_grpc_mode:
            raise RefusedError("unsupported", given, "on that release it starts no server")
        if context.release.since("1.0.1") and not context.is_on(_RUST_SERVER):
            raise RefusedError("unsupported", given, f"it also needs {_RUST_SERVER}=1")
        return written


class Redefined(SingleValue):
    """No value has quite the old effect. `changes` says what each release made of the option."""

    def __init__(self, *spellings: str | Spelling, changes: Mapping[str, str]) -> None:
        super().__init__(*spellings, summary=_listed(changes))
        self._changes = changes

    def translate(self, given: Values, context: Context) -> Replacement:
        written, name = super().translate(given, context), self.names[0]
        source, release = context.source, context.release
        if source is release or name not in source or name not in release:
            return written
        is_set = given.get(name) not in (None, source.fields[name].default)
        change = self.change_of_meaning(source, release)
        return Replacement(written.values, change, exact=False) if is_set and change else written

    def change_of_meaning(self, old: Release, new: Release) -> str | None:
        crossed = {v: text for v, text in self._changes.items() if old.since(v) != new.since(v)}
        return _listed(crossed) if crossed and self.names[0] in old else None


def _listed(changes: Mapping[str, str]) -> str:
    return "; ".join(f"from {version} {text}" for version, text in changes.items())


class MambaPathCap(Redefined):
    def translate(self, given: Values, context: Context) -> Replacement:
        is_unlimited = given[self.names[0]] == -1
        written = super().translate(given, context)
        return Replacement(given) if is_unlimited and written.values == given else written

    def effective(self, name: str, lookup: Lookup, context: Context) -> object:
        cap = super().effective(name, lookup, context)
        if cap is not None:
            return cap
        return 1 if lookup("hybrid_cache_checkpoints_level") < 3 else -1


class PrefillBudget(Redefined):
    def translate(self, given: Values, context: Context) -> Replacement:
        budget = given[self.names[0]]
        change = self.change_of_meaning(context.source, context.release)
        if budget is None or change is None:
            return super().translate(given, context)
        chunk = context.option("chunked_prefill_size", _LARGEST_DEFAULT_CHUNK)
        layout = context.value_of(DataParallel())
        if budget < chunk // (layout.attention if layout else 1):
            return Replacement(given, change, exact=False)
        return Replacement(given)


class AdminKey(SingleValue):
    def change_of_meaning(self, old: Release, new: Release) -> str | None:
        from ..._releases.routes import updates_need_admin_key  # keeps the package's import short

        is_new = updates_need_admin_key(new.basis) and not updates_need_admin_key(old.basis)
        return self.summary if is_new else None


ADMIN_KEY = AdminKey(
    "admin_api_key",
    summary=(
        "from 1.0.1, a server without it answers 403 to weight updates, pausing, releasing memory "
        "and loading LoRA adapters"
    ),
)
SETTINGS = (
    HostReceiveThreshold(),
    NeedsVariable(
        "grpc_port",
        _RUST_SERVER,
        since="1.0.1",
        because="which also replaces the HTTP server",
    ),
    GrpcPortVariable(
        "SGLANG_GRPC_PORT",
        summary=(
            "it starts no server up to 0.5.15.post1; from 0.5.16 it starts one, as grpc_port does, "
            f"and from 1.0.1 that needs {_RUST_SERVER}=1"
        ),
    ),
    ADMIN_KEY,
    MambaPathCap(
        "mamba_max_states_per_path",
        changes={
            "1.0.1": "copies in host memory also count, and the default limit is 1, "
            "unless hybrid_cache_checkpoints_level=3"
        },
    ),
    Redefined(
        "enable_session_radix_cache",
        changes={"0.5.17": "closing a session releases its cache, but no longer evicts it"},
    ),
    Redefined(
        "min_free_slots_delay",
        Spelling(
            "SGLANG_DFLASH_PREFILL_REFILL_TARGET",
            inexact="the variable applies only to DFlash, and only the option has an upper limit",
        ),
        changes={
            "0.5.18": "its upper limit is max_running_requests, not 4",
            "1.0.1": "a value at or above that limit turns it off",
        },
    ),
    PrefillBudget(
        "max_prefill_tokens",
        changes={"1.0.1": "SGLang raises a lower value to chunked_prefill_size"},
    ),
)
