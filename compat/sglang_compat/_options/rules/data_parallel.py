"""Data parallelism: replicas of the whole model, and the width of data-parallel attention."""

from __future__ import annotations

from typing import NamedTuple

from .setting import Context, Lookup, RefusedError, Replacement, Values, ValueSetting, equivalent_on

SIZE, SWITCH, WIDTH = "dp_size", "enable_dp_attention", "attn_dp_size"


class Layout(NamedTuple):
    replicas: int
    attention: int


class DataParallel(ValueSetting):
    names = (WIDTH, SIZE, SWITCH)
    summary = (
        "dp_size=N with enable_dp_attention means attn_dp_size=N; "
        "dp_size alone is the number of model replicas"
    )

    def read(self, given: Values, context: Context) -> Layout:
        size, width = (1 if given.get(name) is None else given[name] for name in (SIZE, WIDTH))
        if min(size, width) < 1:
            raise RefusedError("invalid", [SIZE if size < 1 else WIDTH], "it must be at least 1")
        if size > 1 and width > 1 and not (given.get(SWITCH) and size == width):
            reason = "no release combines replicas with data-parallel attention of another size"
            raise RefusedError("conflict", [SIZE, WIDTH], reason)
        return Layout(1, max(size, width)) if given.get(SWITCH) else Layout(size, width)

    def accepts(self, name: str, given: Values, context: Context) -> bool:
        size, width = given.get(SIZE) or 1, given.get(WIDTH) or 1
        if width > 1 and (name == SWITCH or (name == SIZE and size > 1)):
            # Beside a width, SGLang ignores the switch and takes dp_size for replicas.
            return name in context.release and size == 1 and given[name] is not None
        if name == SWITCH and given[name] and size == 1 and not context.release.since("0.5.2"):
            return False  # an assertion fails
        return super().accepts(name, given, context)

    def write(self, value: Layout, given: Values, context: Context) -> Replacement:
        release = context.release
        if value.attention == 1:
            values = {SIZE: value.replicas} if value.replicas > 1 else {}
            return Replacement(values, "data-parallel attention is off, which is the default")
        reason = equivalent_on(release)
        if WIDTH in release:
            return Replacement({WIDTH: value.attention}, reason)
        if SWITCH not in release:
            raise RefusedError("unsupported", given)
        return Replacement({SIZE: value.attention, SWITCH: True}, reason)

    def effective(self, name: str, lookup: Lookup, context: Context) -> object:
        size, width = lookup(SIZE), lookup(WIDTH) or 1
        if lookup(SWITCH) and width == 1:
            width = size
        if width > 1 and context.source is not context.release:
            size = 1 if WIDTH in context.source else width
        return {WIDTH: width, SWITCH: width > 1, SIZE: size}[name]
