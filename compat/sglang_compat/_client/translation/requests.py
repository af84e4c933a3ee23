"""Gives a request's fields the names of one release, and refuses what it would not apply."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..._base.errors import CompatError, Problem, error_for, refusal, warn_once
from ..._releases import Release, catalogue, changes, routes
from ..._releases import fields as table
from ..._releases.fields import FaultyField, RenamedField

# SGLang's schema gives it no type, so only the catalogue knows its fields.
SAMPLING = "sampling_params"
PREFERRED = "preferred_sampling_params"
# Our client sends it to a server with the layer. It is empty if the client has no `written_for`.
CLIENT_HEADER = "sglang-compat-written-for"
HasField = Callable[[str, str], bool]  # a route and a name; a patched build may have more
Fields = Mapping[str, Any]


class Translator:
    """For one server. `option` reads the server's options, under the names of its release."""

    def __init__(
        self,
        release: Release,
        written_for: Release | None,
        option: Callable[[str], Any],
        has_repairs: bool = False,  # as the schedulers of our servers have
    ) -> None:
        self.release, self.written_for, self.option = release, written_for, option
        source = written_for or release
        self._ignored = [
            row for row in table.IGNORED_FIELDS if release.has(row.fault) or source.has(row.fault)
        ]
        is_repaired = has_repairs and not option("use_ray")
        can_lag = option("speculative_algorithm") or not (
            is_repaired or option("disable_overlap_schedule")
        )
        self._lagging = [
            row
            for row in table.LAGGING_FIELDS
            if can_lag and release.has(row.fault) != self._is_expected(row)
        ]
        self.checked_names = {row.name for row in (*self._ignored, *self._lagging)}
        preferred = option(PREFERRED) or {}
        self._preferred: Fields = json.loads(preferred) if isinstance(preferred, str) else preferred

    def with_preferred(self, fields: Fields) -> Fields:
        """A request to /generate, with the sampling parameters that the server adds to it."""
        if not self._preferred:
            return fields

        def filled(params: object) -> object:
            if isinstance(params, (list, tuple)):
                return [filled(each) for each in params]
            return {**self._preferred, **(params if isinstance(params, Mapping) else {})}

        return {**fields, SAMPLING: filled(fields.get(SAMPLING))}

    def renamed(self, route: str, fields: Fields, has_field: HasField) -> dict[str, Any]:
        result = dict(fields)
        for row in table.RENAMED_FIELDS:
            if route in row.routes and not result.keys().isdisjoint(row.names):
                self._rename(row, route, result, has_field)
        return result

    def without_missing(self, route: str, fields: Fields, has_field: HasField) -> dict[str, Any]:
        """What only other releases have is refused, or dropped if it asks for nothing."""
        missing: dict[str, Problem] = {}

        def kept(values: Any, prefix: str) -> Any:
            if isinstance(values, (list, tuple)):
                return [kept(item, prefix) for item in values]
            if not isinstance(values, Mapping):
                return values
            result = {}
            for key, value in values.items():
                name = f"{prefix}{key}"
                if has_field(route, name) or not routes.releases_with_field(route, name):
                    result[key] = value
                elif not _asks_for_nothing(route, name, value):
                    missing[name] = _missing_field(route, name, self.release)
            return result

        result: dict[str, Any] = kept(fields, "")
        if route == table.GENERATE and SAMPLING in result:
            result[SAMPLING] = kept(result[SAMPLING], routes.SAMPLING_PREFIX)
        if missing:
            raise error_for(missing.values())
        return result

    def check(self, fields: Fields, *, by_layer: bool = False) -> None:
        """For a request that generates. With `by_layer`, the layer translates its reply."""
        for value in _values("temperature", fields):
            if isinstance(value, float) and not math.isfinite(value):  # it ends older servers
                message = f"temperature is {value}. Give a finite number."
                raise refusal("invalid", "temperature", message)
        for row in self._ignored:
            is_repaired = by_layer and row is table.EXPERTS_START and not self._is_expected(row)
            if _is_used(row, fields) and not is_repaired:
                raise self._ignored_field(row)
        for row in self._lagging:
            if _is_used(row, fields):
                self._report_lag(row)

    def without_ignored(self, params: Fields) -> dict[str, Any]:
        """For sampling parameters that the server took from the model, and not from the caller."""
        neutral = {row.name: row.neutral for row in self._ignored if row.name in params}
        return {**params, **neutral}

    def _is_expected(self, row: FaultyField) -> bool:
        return self.written_for is not None and self.written_for.has(row.fault)

    def _rename(
        self, row: RenamedField, route: str, fields: dict[str, Any], has_field: HasField
    ) -> None:
        own = next((name for name in row.names if has_field(route, name)), None)
        for name in row.names:
            if name not in fields or has_field(route, name):
                continue
            if own is None and row is not table.UPDATED_MODEL:
                continue  # the release lacks the field under any name
            if (value := fields.pop(name)) is None:
                continue
            if row is table.UPDATED_MODEL:
                value = self._updated_model(route, name, value, own)
            elif row is table.LORA_PAYLOADS:
                value = self._payloads(name, value)
            if own is None:
                continue
            if fields.get(own) not in (None, value):
                message = f"{name} and {own} are one field, and their values differ. Give one."
                raise refusal("conflict", name, message)
            fields[own] = value

    def _updated_model(self, route: str, name: str, value: object, own: str | None) -> object:
        selector, _ = table.UPDATED_MODEL.names
        wanted = value if name == selector else ("target" if value else "all")
        if own == selector:
            return wanted
        has_choice = own is not None or not self.option("speculative_algorithm")
        only = "all" if self.release.has(table.UPDATE_REACHES_DRAFT[route]) else "target"
        if wanted not in (("target", "all") if has_choice else (only,)):
            having = catalogue.spans(routes.releases_with_field(route, selector))
            message = (
                f"On {self.release}, {route} cannot update the models that {name}={value!r} "
                f"names. That works on {having}."
            )
            raise refusal("unsupported", name, message)
        return wanted == "target"

    def _payloads(self, name: str, value: Any) -> object:
        for_each_rank, for_all = table.LORA_PAYLOADS.names
        if name == for_all:
            has_stages = self.release.has(changes.PAYLOAD_FOR_EACH_STAGE)
            stages = self.option("pp_size") if has_stages else 1
            return [value] * (self.option("tp_size") * (stages or 1))
        if not isinstance(value, (list, tuple)) or not value or value.count(value[0]) < len(value):
            message = (
                f"{self.release} gives all ranks the same payload, and calls it {for_all}. Make "
                f"{for_each_rank} a list of equal payloads, or call load_lora_adapter_from_tensors."
            )
            raise refusal("unsupported", name, message)
        return value[0]

    def _ignored_field(self, row: FaultyField) -> CompatError:
        if self.release.has(row.fault):
            message = (
                f"{self.release} accepts {row.name} and ignores it. Set it to {row.neutral}, or "
                f"use SGLang {row.fault.until} or later."
            )
        else:
            message = (
                f"{self.release} applies {row.name}, and {self.written_for} (your written_for) "
                f"ignores it. Set it to {row.neutral} to keep your replies, or raise written_for "
                f"to {row.fault.until} to have it applied."
            )
        if row.name in self._preferred:
            message += f" The server's {PREFERRED} set it."
        return refusal("unsupported", row.name, message)

    def _report_lag(self, row: FaultyField) -> None:
        """A penalty is an ordinary request. So it is refused only if `written_for` is exact."""
        cause, remedy = row.fault.what, "Give the server disable_overlap_schedule=True"
        if self.option("speculative_algorithm"):
            cause, remedy = "with a draft, it counts one token of each step", "Serve no draft"
        if not self.release.has(row.fault):
            warn_once(f"{row.name} gave other tokens on {self.written_for}: there, {cause}.")
            return
        message = (
            f"{row.name} is not exact on {self.release}: {cause}. {remedy}, or use SGLang "
            f"{row.fault.until} or later."
        )
        if self.written_for is not None:
            raise refusal("unsupported", row.name, message)
        warn_once(message)


def layer_takes(route: str, name: str) -> bool:
    """A layer that checks the updates also chooses their models, on every release."""
    return name == table.UPDATED_MODEL.names[0] and route in table.UPDATED_MODEL.routes


def _missing_field(route: str, name: str, release: Release) -> Problem:
    """For a field that other releases have."""
    rows = (row for row in table.RENAMED_FIELDS if route in row.routes and name in row.names)
    names = next((row.names for row in rows), (name,))
    having = {version for each in names for version in routes.releases_with_field(route, each)}
    message = (
        f"{route} has no field {name} on {release}. It exists in {catalogue.spans(having)}. "
        "Remove it, or use one of those releases."
    )
    return Problem("unsupported", (name,), message)


def _asks_for_nothing(route: str, name: str, value: object) -> bool:
    if value is False:
        return name.startswith("return_") or routes.is_switch(route, name)
    if isinstance(value, (str, list, tuple, dict)):
        return not value
    return value is None or any(row[:2] == (name, value) for row in table.IGNORED_FIELDS)


def _is_used(row: FaultyField, fields: Fields) -> bool:
    return any(value is not None and value != row.neutral for value in _values(row.name, fields))


def _values(name: str, fields: Fields) -> Iterator[object]:
    """OpenAI's routes take sampling parameters beside the other fields."""
    sampling = fields.get(SAMPLING)
    for holder in (fields, *(sampling if isinstance(sampling, (list, tuple)) else [sampling])):
        if isinstance(holder, Mapping):
            yield holder.get(name)
