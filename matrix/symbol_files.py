"""Stores the symbol table and its moves, in the form that `_releases/symbols/shards.py` reads."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sglang_compat._releases.symbols.shards import Groups, shard_of, span_range, ungroup

from .moves import Moves
from .symbols import Symbols

Stored = dict[str, dict[str, Groups]]


def save(folder: Path, symbols: Mapping[str, Symbols], moves: Mapping[str, Moves]) -> None:
    """Both are by release, oldest first."""
    shards: dict[str, Stored] = {}
    for module in sorted({module for table in symbols.values() for module in table}):
        history = [table.get(module, {}) for table in symbols.values()]
        shards.setdefault(shard_of(module), {})[module] = _by_span(history, list(symbols))
    files = {folder / "symbols" / f"{name}.json": _text(shard) for name, shard in shards.items()}
    files[folder / "moves.json"] = _text(
        {
            version: {module: _group(table[module]) for module in sorted(table)}
            for version, table in moves.items()
            if table
        }
    )
    (folder / "symbols").mkdir(exist_ok=True)
    for path, text in files.items():
        path.write_bytes(text.encode())
    for path in set((folder / "symbols").glob("*.json")) - files.keys():
        path.unlink()


def load_symbols(folder: Path, versions: Sequence[str]) -> dict[str, Symbols]:
    positions = {version: position for position, version in enumerate(versions)}
    symbols: dict[str, Symbols] = {version: {} for version in versions}
    for path in sorted((folder / "symbols").glob("*.json")):
        for module, spans in json.loads(path.read_bytes()).items():
            eras = [(span_range(span, positions), ungroup(spans[span])) for span in spans]
            changes = {edge for releases, _ in eras for edge in (releases.start, releases.stop)}
            names: dict[str, str] = {}
            for position, version in enumerate(versions):
                if position in changes:
                    current = (era for releases, era in eras if position in releases)
                    names = {name: text for era in current for name, text in era.items()}
                if names:
                    symbols[version][module] = names
    return symbols


def load_moves(folder: Path, versions: Sequence[str]) -> dict[str, Moves]:
    stored = json.loads((folder / "moves.json").read_bytes())
    return {
        version: {module: ungroup(groups) for module, groups in stored.get(version, {}).items()}
        for version in versions
    }


def _by_span(history: Sequence[Mapping[str, str]], versions: Sequence[str]) -> dict[str, Groups]:
    spans: dict[tuple[int, int], dict[str, str]] = {}
    for first, last, name, text in _runs(history):
        spans.setdefault((first, last), {})[name] = text
    ends = [*versions[:-1], ""]
    return {
        f"{versions[first]}..{ends[last]}": _group(spans[first, last])
        for first, last in sorted(spans)
    }


def _runs(history: Sequence[Mapping[str, str]]) -> Iterator[tuple[int, int, str, str]]:
    """Each stretch of releases over which a name keeps one binding."""
    since: dict[tuple[str, str], int] = {}
    previous: Mapping[str, str] = {}
    for position, names in enumerate([*history, {}]):
        if names != previous:
            for item in previous.items() - names.items():
                yield since.pop(item), position - 1, *item
            since.update(dict.fromkeys(names.items() - previous.items(), position))
        previous = names


def _group(names: Mapping[str, str]) -> Groups:
    groups: dict[str, list[str]] = {}
    for name in sorted(names):
        groups.setdefault(names[name], []).append(name)
    return {text: " ".join(members) for text, members in groups.items()}


def _text(stored: Stored) -> str:
    """A line for each span, so that a new release changes few of them."""

    def lines(table: Mapping[str, Groups]) -> str:
        compact = json.JSONEncoder(separators=(",", ":")).encode
        return ",\n".join(f"{compact(key)}:{compact(groups)}" for key, groups in table.items())

    blocks = (f"{json.dumps(key)}:{{\n{lines(table)}}}" for key, table in stored.items())
    return "{\n" + ",\n".join(blocks) + "\n}\n"
