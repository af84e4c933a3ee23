"""Reads the rows of a data set, and names each after its place and its content."""

from __future__ import annotations

import glob
import gzip
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from ..._base.errors import CompatError, refusal
from .tokenizing import COLUMNS

_JSON = (".json", ".jsonl", ".ndjson")
_BLANK = "\ufeff \t\r\n"  # files that were joined have a byte order mark in the middle


class Row(NamedTuple):
    number: int  # from 1. Empty lines do not count
    value: object
    line: int | None = None
    problem: str | None = None  # why it has no value

    @property
    def name(self) -> str:
        """Of its sample. A folder holds other data if it has a name that no row has."""
        columns = self.value if isinstance(self.value, dict) else {}
        used = {name: columns[name] for name in COLUMNS if columns.get(name) is not None}
        digest = hashlib.sha256(json.dumps(used, sort_keys=True, default=str).encode())
        return f"{self.number:09}-{digest.hexdigest()[:12]}"

    @property
    def place(self) -> str:
        in_file = "" if self.line in (None, self.number) else f" (line {self.line})"
        return f"row {self.number}{in_file}"


class Data:
    """A file, a folder or a name on the hub. It can be read more than once."""

    def __init__(self, source: str, split: str | None = None, subset: str | None = None) -> None:
        self.source, self._split, self._subset = source, split, subset
        self._suffix = os.path.splitext(source.lower().removesuffix(".gz"))[1]
        self._is_file = os.path.isfile(source)
        if self._is_file and (split or subset):
            raise self._unreadable("a file has no splits or subsets. Remove --split and --subset")
        if self._is_file and self._suffix not in (*_JSON, ".parquet"):
            raise self._unreadable(f"its name must end with {', '.join(_JSON)} or .parquet")
        is_local = self._suffix in (*_JSON, ".parquet") or source.startswith((".", "/", "~"))
        if is_local and not self._is_file and not os.path.isdir(source):
            raise self._unreadable("there is no such file or folder")

    def __iter__(self) -> Iterator[Row]:
        try:
            if self._is_file and self._suffix in _JSON:
                yield from self._json_rows()
            else:
                for number, value in enumerate(self._table, 1):
                    yield Row(number, _without_nulls(value))
        except (CompatError, ModuleNotFoundError):
            raise
        except Exception as error:  # `datasets` has no common base for its errors
            raise self._unreadable(str(error.__cause__ or error).rstrip(".")) from None

    def _json_rows(self) -> Iterator[Row]:
        """Not by `datasets`: one bad line fails its whole file, and it turns text into dates."""
        opener = gzip.open if self.source.lower().endswith(".gz") else open
        with opener(self.source, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            start = file.read(4096).lstrip(_BLANK)
            file.seek(0)
            if "\0" in start:
                raise self._unreadable("it has zero bytes, as UTF-16 has. Save it as UTF-8")
            is_one_value = start.startswith("[") and self._suffix == ".json"
            if is_one_value or start.partition("\n")[0].strip() in ("[", "{"):
                values = json.load(file)
                for number, value in enumerate(values if type(values) is list else [values], 1):
                    yield Row(number, value)
                return
            lines = ((n, text) for n, line in enumerate(file, 1) if (text := line.strip(_BLANK)))
            for number, (line, text) in enumerate(lines, 1):
                try:
                    yield Row(number, json.loads(text), line)
                except (ValueError, RecursionError) as error:
                    cause = getattr(error, "msg", "it is too large or too deep")
                    yield Row(number, None, line, f"It is not valid JSON: {cause}.")

    @cached_property
    def _table(self) -> Iterable[object]:
        import datasets

        split = self._split or "train"
        if self._is_file:  # streamed, so that the cache gets no copy
            pattern = glob.escape(os.path.abspath(self.source))
            table = datasets.Dataset.from_parquet(pattern, streaming=True)
        elif any(
            glob.glob(name, root_dir=self.source) for name in ("state.json", "dataset_dict.json")
        ):
            table = datasets.load_from_disk(self.source)
            if isinstance(table, dict) and split not in table:
                raise self._unreadable(f"give one of {', '.join(table)} as --split")
            table = table[split] if isinstance(table, dict) else table
        else:
            table = datasets.load_dataset(self.source, self._subset, split=split)
        # Other columns may be large, or need a decoder.
        used = [name for name in table.column_names or () if name in COLUMNS]
        rows: Iterable[object] = table.select_columns(used) if used else table
        return rows

    def _unreadable(self, cause: str) -> CompatError:
        return refusal("invalid", "DATA", f"Cannot read {self.source}: {cause}.")


def _without_nulls(value: Any) -> Any:
    """A table gives each object the keys of all others, also in a tool call's arguments."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list) and value and isinstance(value[0], (dict, list)):
        return list(map(_without_nulls, value))
    return value
