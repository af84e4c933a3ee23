"""Options whose value can be written in forms that some releases do not take."""

from __future__ import annotations

import json
from collections.abc import Mapping

from .setting import NOTHING, Context, RefusedError, Replacement, Setting, Values
from .single_value import SingleValue

_DTYPES = {
    **{name: name for name in ("auto", "half", "float16", "bfloat16", "float", "float32")},
    "bf16": "bfloat16",
    "fp16": "float16",
    "fp32": "float32",
}


class Dtype(Setting):
    names = ("dtype",)
    summary = "None becomes 'auto'; torch.bfloat16, 'torch.bfloat16' and 'BF16' become 'bfloat16'"

    def translate(self, given: Values, context: Context) -> Replacement:
        raw = "auto" if given["dtype"] is None else given["dtype"]
        from_torch = (type(raw).__module__, type(raw).__name__) == ("torch", "dtype")
        if from_torch:
            raw = str(raw)
        word = raw if isinstance(raw, str) else ""
        name = _DTYPES.get(word.lower().removeprefix("torch."))
        if name is None:
            raise RefusedError("invalid", given, f"choose from {', '.join(_DTYPES)}")
        return Replacement({"dtype": name}, "every release accepts this form")


class JsonText(SingleValue):
    """JSON that SGLang parses itself, and so cannot be given as a dict on every release."""

    def translate(self, given: Values, context: Context) -> Replacement:
        ((name, raw),) = given.items()
        release = context.release
        if not isinstance(raw, Mapping) or name not in release:
            return super().translate(given, context)
        if any(release.table("flags")[f].get("parser") for f in release.flags_of.get(name, ())):
            return Replacement(given)
        try:
            return Replacement({name: json.dumps(raw)}, f"{release} expects a JSON string")
        except (TypeError, ValueError):
            raise RefusedError("invalid", given, "it cannot be converted to JSON") from None


class SpeculativeAlgorithm(SingleValue):
    def translate(self, given: Values, context: Context) -> Replacement:
        ((name, raw),) = given.items()
        if raw is None or raw.isupper() or name not in context.release.choices:
            return super().translate(given, context)
        written = super().translate({name: raw.upper()}, context)
        return written._replace(reason=f"{context.release} accepts only upper case")


class DumpedLayers(SingleValue):
    def translate(self, given: Values, context: Context) -> Replacement:
        ((name, raw),) = given.items()
        field = context.release.fields.get(name)
        if field is None or raw is None:
            return super().translate(given, context)
        is_list, wants_list = not isinstance(raw, int), "list" in field.type
        if is_list == wants_list:
            return super().translate(given, context)
        if is_list:
            if not raw or sorted(raw) != list(range(len(raw))):
                raise RefusedError("unsupported", given, "it can dump only the first N layers")
            return Replacement({name: len(raw)}, self.summary)
        if raw > 10_000:
            raise RefusedError("invalid", given, "no model has that many layers")
        return Replacement({name: list(range(raw))} if raw > 0 else NOTHING, self.summary)


class GrpcMode(SingleValue):
    def accepts(self, name: str, given: Values, context: Context) -> bool:
        return super().accepts(name, given, context) and not (given[name] and _lacks_grpc(context))

    def read(self, given: Values, context: Context) -> object:
        return any(given.values()) or None

    def write(self, value: object, given: Values, context: Context) -> Replacement:
        if value and _lacks_grpc(context):
            raise RefusedError("unsupported", [n for n in given if given[n]], self.summary)
        return super().write(value, given, context)


def _lacks_grpc(context: Context) -> bool:
    return context.release.since("1.0.1") and not context.option("encoder_only")


SETTINGS = (
    Dtype(),
    JsonText("json_model_override_args", summary="a dict becomes a JSON string"),
    JsonText("preferred_sampling_params", summary="a dict becomes a JSON string before 0.5.7"),
    JsonText("hicache_storage_backend_extra_config", summary="a dict becomes a JSON string"),
    JsonText("kv_events_config", summary="a dict becomes a JSON string"),
    SpeculativeAlgorithm("speculative_algorithm"),
    DumpedLayers(
        "debug_tensor_dump_layers",
        summary="before 0.5.5 it is a number N, for the first N layers; then a list of layer ids",
    ),
    GrpcMode(
        "smg_grpc_mode",
        "grpc_mode",
        summary="from 1.0.1 it works only with encoder_only; grpc_port starts a different server",
    ),
)
