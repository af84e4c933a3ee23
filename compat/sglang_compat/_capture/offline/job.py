"""One run of the capture command: surveys the data, and stores the rows that are missing."""

from __future__ import annotations

import math
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from tqdm import tqdm

from ..._base.errors import CompatError, ServerError, refusal
from ..._base.redaction import printable
from ..sample import read_header
from ..server import CaptureServer
from ..stored import Stored, StoreError
from .encoder import Encoder
from .folder import Folder
from .origin import Origin, origin_of
from .rows import Data
from .spreading import CALLS_PER_SERVER, give_up, spread
from .tokenizing import Tokens, kind_of

_ROWS_IN_ESTIMATE = 1000
_BATCH_ROWS, _BATCH_TOKENS = 64, 8192
_HEADER_BYTES = 700
_FAILED_BATCHES = 3  # one after another, until a server is given up


class Survey(NamedTuple):
    names: set[str]
    kinds: set[str]  # the columns that give the rows' content


class _Item(NamedTuple):
    name: str
    place: str
    tokens: Tokens
    is_cut: bool


def survey(data: Data) -> Survey:
    found, first_problem = Survey(set(), set()), ""
    for row in data:
        found.names.add(row.name)
        try:
            found.kinds.add(kind_of(row.value))
        except CompatError as error:
            first_problem = first_problem or f" See {row.place}: {row.problem or error}"
    if not found.kinds:
        raise refusal("invalid", "DATA", f"{data.source} has no row to capture.{first_problem}")
    return found


def _common_origin(servers: list[CaptureServer], encoder: Encoder) -> Origin:
    """A server that cannot capture is removed from `servers`."""
    origins = []
    for server in list(servers):
        try:
            origins.append(origin_of(server))
        except ServerError as error:
            give_up(server, servers, error)
    first, *others = origins
    for server, origin in zip(servers[1:], others, strict=True):
        if difference := origin.difference(first):
            message = (
                f"{server.url} differs from {servers[0].url}: it has {difference}. "
                "Start all servers alike."
            )
            raise refusal("conflict", "--server", message)
    return first.with_settings(encoder.settings())


class Job:
    def __init__(
        self,
        data: Data,
        encoder: Encoder,
        folder: Folder,
        servers: list[CaptureServer],
        *,
        folder_is_sink: bool,
    ) -> None:
        self._data, self._encoder, self._folder = data, encoder, folder
        self._servers = list(servers)
        self._destination = None if folder_is_sink else folder.path
        self._origin = _common_origin(self._servers, encoder)
        self._counts: Counter[str] = Counter()
        self._failed_batches: Counter[CaptureServer] = Counter()

    def run(self, names: set[str]) -> Counter[str]:
        """Counts the rows that were stored, existing, skipped and cut, and the new tokens."""
        missing = names - self._folder.resume(names, self._origin)
        self._counts["existing"] = len(names) - len(missing)
        if missing:
            self._estimate_space(missing)
            seconds = 0.5 if sys.stderr.isatty() else 30
            layout = "{percentage:3.0f}% {bar:20} {n}/{total} rows{postfix}, {remaining} left"
            with tqdm(
                total=len(names),
                initial=self._counts["existing"],
                mininterval=seconds,
                maxinterval=seconds,
                smoothing=0,
                bar_format=layout,
            ) as bar:
                self._store_all(missing, bar)
        if self._rows_done() != len(names):
            message = f"{self._data.source} changed during the run. Run the same command again."
            raise refusal("conflict", "DATA", message)
        return self._counts

    def _estimate_space(self, missing: set[str]) -> None:
        chosen = random.Random(0).sample(sorted(missing), min(len(missing), _ROWS_IN_ESTIMATE))
        longest = max(server.longest_prompt for server in self._servers)
        problems: list[str] = []
        items = self._items(set(chosen), lambda *problem: problems.append(": ".join(problem)))
        lengths = [n for item in items if (n := len(item.tokens.input_ids)) <= longest]
        if len(problems) == _ROWS_IN_ESTIMATE and not self._counts["existing"]:
            message = f"All {len(problems):,} rows that were tried are bad. See {problems[0]}"
            raise refusal("invalid", "DATA", message)
        scale, per_token = len(missing) / len(chosen), self._origin.bytes_per_token
        needed = scale * (sum(lengths) * per_token + len(lengths) * _HEADER_BYTES)
        answers = scale * per_token * sum(min(self._encoder.generate, longest - n) for n in lengths)
        free = self._folder.free_bytes()
        text = f"{len(missing):,} rows to capture need about {_size(needed)}"
        text += f", and up to {_size(answers)} for the answers" if answers else ""
        text += f". {self._folder.path} has {_size(free)} free."
        if needed > free:
            remedy = "Make room, give another --out, or use fewer rows or a lower --max-length."
            raise refusal("invalid", "--out", f"{text} {remedy}")
        _say(text)

    def _store_all(self, missing: set[str], bar: tqdm) -> None:
        def skip(place: str, problem: str) -> None:
            self._counts["skipped"] += 1
            _say(f"error: {place} is skipped: {problem}")

        started = time.monotonic()
        for is_last_try in (False, True):
            names, missing = missing, set()
            rows = math.ceil(len(names) / (CALLS_PER_SERVER * len(self._servers)))
            batches = _in_batches(self._items(names, skip), min(rows, _BATCH_ROWS))
            for batch, results in spread(batches, self._servers, self._store):
                for item, result in zip(batch, results, strict=True):
                    if result.status == "failed" and not is_last_try:
                        missing.add(item.name)
                    elif result.status in ("failed", "invalid"):
                        skip(item.place, str(result.error))
                    else:  # one that existed was written by a server that was lost since
                        self._counts.update(stored=1, tokens=result.tokens, cut=item.is_cut)
                speed = self._counts["tokens"] / (time.monotonic() - started)
                bar.set_postfix_str(f"{speed:,.0f} tokens/s", refresh=False)
                bar.update(self._rows_done() - bar.n)
            if not missing:
                break
        bar.update(self._rows_done() - bar.n)

    def _rows_done(self) -> int:
        return self._counts["existing"] + self._counts["stored"] + self._counts["skipped"]

    def _items(self, names: Collection[str], skip: Callable[[str, str], None]) -> Iterator[_Item]:
        for row in self._data:
            if (name := row.name) in names:
                try:
                    yield _Item(name, row.place, *self._encoder.encode(row))
                except CompatError as error:
                    skip(row.place, str(error))

    def _store(self, server: CaptureServer, batch: list[_Item]) -> list[Stored]:
        """On a thread. It raises `ServerError` if this server should get no more rows."""
        try:
            results = server.store(
                [item.name for item in batch],
                [item.tokens.input_ids for item in batch],
                extra={"loss_mask": [item.tokens.loss_mask for item in batch]},
                skip_existing=True,
                generate=self._encoder.generate,
                folder=self._destination,
            )
        except StoreError as error:
            results = error.results
        finally:
            self._remove_strangers(server, batch)
        if any(result.status != "failed" for result in results):
            self._failed_batches[server] = 0
        else:
            self._failed_batches[server] += 1
            if self._failed_batches[server] >= _FAILED_BATCHES:
                raise ServerError(f"{server.url} stores nothing: {results[0].error}")
        return results

    def _remove_strangers(self, server: CaptureServer, batch: list[_Item]) -> None:
        """A server may get new weights, or be restarted with another model, during the run."""
        found = None
        for item in batch:
            with suppress(CompatError):  # it was not stored
                header = read_header(self._folder.file(item.name))
                if difference := self._origin.difference_of_sample(header.metadata):
                    self._folder.file(item.name).unlink(missing_ok=True)
                    found = difference
        if found:
            raise ServerError(f"{server.url} has changed: it now has {found}.")


def _in_batches(items: Iterator[_Item], most_rows: int) -> Iterator[list[_Item]]:
    batch: list[_Item] = []
    for item in items:
        batch.append(item)
        tokens = sum(len(item.tokens.input_ids) for item in batch)
        if len(batch) >= most_rows or tokens >= _BATCH_TOKENS:
            yield batch
            batch = []
    if batch:
        yield batch


def _size(count: float) -> str:
    return str(tqdm.format_sizeof(count, "B"))


def _say(message: str) -> None:
    tqdm.write(printable(message), file=sys.stderr)
