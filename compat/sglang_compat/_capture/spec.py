"""What a capture server says about itself, and the requests that SpecForge's client sends."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypedDict

from .._base.errors import CompatError, refusal

INFO_ROUTE = "/capture_info"
WIRE_VERSION = 1
FIELD = "spec_capture"
STATES = ("aux", "last_hidden")
LOSS_MASK = "loss_mask"
# As torch names them, and as safetensors does.
DTYPES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "bool": "BOOL",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
}
NO_SINK = (
    "This server has no sink for named samples. Start it with --spec-capture-sink or with "
    "Mooncake's variables, or give store a folder."
)
MOST_PROMPTS = 4096  # in one request
_LONGEST_NAME = 200  # in bytes: a file name has 255
_LARGEST_FLOATS = {"float64": 1.79e308, "float32": 3.4e38, "bfloat16": 3.38e38, "float16": 65504}
_MOST_TENSORS = 64
_MOST_AXES = 8


class Description(TypedDict):
    """The reply of /capture_info."""

    wire_version: int
    sglang_version: str
    model: str
    method: str
    layers: list[int]
    serving_layers: list[int] | None
    serving_problem: str | None  # why `serving_layers` is None
    hidden_size: int
    dtype: str
    limits: dict[str, Any]
    sink: str | None
    warnings: list[str]
    longest_prompt: int  # in tokens
    run_id: str  # it changes when the server restarts


class Passthrough(NamedTuple):
    """A tensor of the client's own, to be stored beside the states."""

    name: str
    data: list[object]
    shape: list[int]
    dtype: str


class Spec(NamedTuple):
    sample_id: str
    store_id: str | None
    gen: int
    replace: bool
    features: dict[str, str]  # for each wanted state, or "input_ids", the name to store it under
    passthrough: list[Passthrough]
    skip_existing: bool
    generate: int  # the most tokens of an answer


def _invalid(message: str) -> CompatError:
    return refusal("invalid", FIELD, message)


def parse_spec(given: object) -> Spec:
    if not isinstance(given, dict):
        raise _invalid(f"{FIELD} must be an object, or a list with one for each prompt.")
    if unknown := [key[:50] for key in given if key not in Spec._fields]:
        raise _invalid(f"{FIELD} has no key {unknown[0]!r}. It takes {', '.join(Spec._fields)}.")
    store_id, generate = given.get("store_id"), _count(given, "generate", 0)
    features = _features(given.get("features", {state: state for state in STATES}))
    spec = Spec(
        checked_name("sample_id", given.get("sample_id")),
        None if store_id is None else checked_name("store_id", store_id),
        _count(given, "gen", 1),
        _switch(given, "replace"),
        {"input_ids": "input_ids", **features} if generate else features,
        _passthrough(given.get("passthrough") or []),
        _switch(given, "skip_existing"),
        generate,
    )
    if spec.replace and spec.skip_existing:
        raise _invalid("replace and skip_existing conflict. Set one of them.")
    names = [*spec.features.values(), *(tensor.name for tensor in spec.passthrough)]
    if generate and LOSS_MASK in spec.features.values():
        raise _invalid(f"With generate, {LOSS_MASK} is the name of the answer's mask.")
    if not names or len(set(names)) != len(names):
        raise _invalid("A sample needs at least one tensor, and their names must be unique.")
    return spec


def _count(given: dict[str, object], key: str, default: int) -> int:
    value = given.get(key, default)
    if type(value) is not int or not 0 <= value < 2**63:
        raise _invalid(f"{key} must be an integer of 0 or more.")
    return value


def _switch(given: dict[str, object], key: str) -> bool:
    value = given.get(key, False)
    if type(value) is not bool:
        raise _invalid(f"{key} must be true or false.")
    return value


def checked_name(what: str, name: Any) -> str:
    """Names become file names and parts of keys, so none may point outside the sink."""
    is_text = isinstance(name, str) and name.isprintable()
    if not is_text or not 0 < len(name.encode()) <= _LONGEST_NAME:
        raise _invalid(f"{what} must be printable text of 1 to {_LONGEST_NAME} bytes.")
    has_hidden_or_empty_part = any(part.startswith(".") or not part for part in name.split("/"))
    if has_hidden_or_empty_part or "\\" in name or name == "__metadata__":
        raise _invalid(
            f"{what} {name!r} is not a valid name. It must not contain a backslash, start or "
            "end with a slash, or have a dot at its start or after a slash."
        )
    return str(name)


def _features(given: object) -> dict[str, str]:
    if not isinstance(given, dict) or not set(given) <= {*STATES, "input_ids"}:
        raise _invalid("features must map 'aux', 'last_hidden' or 'input_ids' to names to store.")
    wanted = {state: name for state, name in given.items() if name is not None}
    return {state: checked_name("A feature's name", name) for state, name in wanted.items()}


def _passthrough(given: object) -> list[Passthrough]:
    if not isinstance(given, list) or len(given) > _MOST_TENSORS:
        raise _invalid(f"passthrough must be a list of at most {_MOST_TENSORS} tensors.")
    return [_tensor(item) for item in given]


def _tensor(given: Any) -> Passthrough:
    if not isinstance(given, dict) or not {"name", "data", "shape"} <= set(given):
        raise _invalid("Each passthrough tensor needs name, data and shape.")
    name = checked_name("A passthrough tensor's name", given["name"])
    data, shape, dtype = given["data"], given["shape"], given.get("dtype", "int64")
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise _invalid(f"The dtype of {name} must be one of {', '.join(DTYPES)}.")
    is_shape = isinstance(shape, list) and 0 < len(shape) <= _MOST_AXES
    if not is_shape or not all(type(size) is int and size > 0 for size in shape):
        raise _invalid(f"The shape of {name} must be a list of positive integers.")
    if not isinstance(data, list) or len(data) != math.prod(shape):
        raise _invalid(f"The data of {name} must be a flat list of {math.prod(shape)} numbers.")
    if not _fits(data, dtype):
        raise _invalid(f"The data of {name} has a value that does not fit {dtype}.")
    return Passthrough(name, data, shape, dtype)


def _fits(data: list[Any], dtype: str) -> bool:
    """Torch would round or wrap such a value silently."""
    if not set(map(type, data)) <= {int, bool, float}:
        return False
    if dtype in _LARGEST_FLOATS:
        return not any(_LARGEST_FLOATS[dtype] < abs(value) < math.inf for value in data)
    if dtype == "bool":
        lowest, highest = 0, 1
    elif dtype == "uint8":
        lowest, highest = 0, 255
    else:
        bits = int(dtype.removeprefix("int")) - 1
        lowest, highest = -(2**bits), 2**bits - 1
    are_whole = all(value.is_integer() for value in data if type(value) is float)
    return are_whole and lowest <= min(data) and max(data) <= highest
