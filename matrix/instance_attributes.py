"""Writes the checker's table of the attributes that SGLang sets on its main objects."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from sglang_compat._releases import catalogue, instance_attributes
from sglang_compat._releases.symbols import lookup, shards
from sglang_compat._releases.symbols.records import OPEN, Place

from . import wheels
from .symbols import source_file

# Each class, with how the variables that hold its objects end.
_CLASSES = {
    "sglang.srt.configs.model_config.ModelConfig": ("config",),
    "sglang.srt.entrypoints.engine.Engine": ("engine",),
    "sglang.srt.managers.schedule_batch.Req": ("req",),
    "sglang.srt.managers.schedule_batch.ScheduleBatch": ("batch",),
    "sglang.srt.managers.scheduler.Scheduler": ("scheduler",),
    "sglang.srt.managers.tokenizer_manager.TokenizerManager": ("manager",),
    "sglang.srt.model_executor.forward_batch_info.ForwardBatch": ("batch", "ret"),
    "sglang.srt.model_executor.model_runner.ModelRunner": ("runner", "mr"),
}
_ASSIGNMENT = re.compile(r"\.([A-Za-z_]\w*)(?::[^=\n]+)? = ")
# Any use counts, since an attribute may be set by unpacking or by `setattr`.
_ON_SELF = re.compile(r"\bself\.(\w+)")


def update(versions: Sequence[str]) -> None:
    """Reads these releases, and keeps what is recorded of the others."""
    read = {version: _attributes(version) for version in versions}
    table: instance_attributes.Table = {}
    for name in (path.rpartition(".")[2] for path in _CLASSES):
        known = instance_attributes.table().get(name, {})
        table[name] = {}
        for attribute in sorted(
            {*known, *(each for own in read.values() for each in own[name].own)}
        ):
            kept = set(instance_attributes.releases_that_set(name, attribute) or ()) - set(versions)
            table[name][attribute] = turns_of(
                kept | {v for v in versions if attribute in read[v][name]}
            )
    classes = [
        f' "{name}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(turns)}' for key, turns in rows.items())
        + "\n }"
        for name, rows in table.items()
    ]
    Path(instance_attributes.PATH).write_text(
        "{\n" + ",\n".join(classes) + "\n}\n", encoding="utf-8"
    )
    instance_attributes.table.cache_clear()


class _Attributes:
    def __init__(self, own: set[str], set_from_outside: set[str]) -> None:
        self.own, self._all = own, own | set_from_outside

    def __contains__(self, name: str) -> bool:
        return name in self._all


def _attributes(version: str) -> dict[str, _Attributes]:
    root = wheels.unpacked(version)
    assigned: set[tuple[str, str]] = set()  # the end of the owner's name, and the attribute
    for path in (root / "sglang" / "srt").rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        assigned.update(
            (text[max(m.start() - 12, 0) : m.start()], m[1]) for m in _ASSIGNMENT.finditer(text)
        )
    return {
        path.rpartition(".")[2]: _Attributes(
            own={
                name
                for source in _sources(path, version, root)
                for name in _ON_SELF.findall(source)
            },
            set_from_outside={name for owner, name in assigned if owner.endswith(endings)},
        )
        for path, endings in _CLASSES.items()
    }


def _sources(path: str, version: str, root: Path) -> Iterator[str]:
    """The text of the class and of each of its ancestors."""
    symbol = lookup.find(path, version)
    binding = symbol and shards.binding(symbol.place, version)
    if not symbol or not binding:
        raise SystemExit(f"SGLang {version} has no {path}. Update _CLASSES in {__file__}.")
    for ancestor in {symbol.place.text, *binding.detail.split()} - {OPEN}:
        module, name = Place.parse(ancestor)
        text = source_file(root, module).read_text("utf-8")
        yield from re.findall(
            rf"^class {name}\b.*?(?=^(?:class|def) |\Z)", text, re.MULTILINE | re.DOTALL
        )


def turns_of(having: set[str]) -> list[str]:
    turns, was_set = [], False
    for version in catalogue.versions():
        if (version in having) != was_set:
            turns.append(version)
            was_set = not was_set
    return turns


if __name__ == "__main__":
    update(sys.argv[1:])
