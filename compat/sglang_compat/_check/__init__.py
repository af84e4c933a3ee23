"""Finds and fixes drift in a user's files, without running any of them."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .._files import Text, UnreadableError
from . import readers, rewrite
from .imports import judge_import
from .judge import Judge
from .model import Finding, Found, Remark
from .walk import files_under

_SILENCER = re.compile(r"(#|<!--)\s*sglang-compat:\s*ignore")
_LINE_END = re.compile(r"\r\n|\r|\n")


class Checked(NamedTuple):
    path: str
    findings: list[Finding]
    text: Text | None = None
    fixed: str | None = None  # the content with every exact translation applied, if that differs
    remaining: Sequence[Finding] = ()  # the findings in `fixed`


class Checker:
    def __init__(self, judges: Sequence[Judge], fix: bool) -> None:
        self._judges, self._fix = judges, fix
        self._configs: dict[str, str] = {}  # files that a launch command loads, by real path
        self._done: set[str] = set()

    def run(self, paths: Sequence[str]) -> Iterator[Checked]:
        """Files that have nothing to do with SGLang are left out."""
        roots = [os.path.join(os.path.realpath(path), "") for path in paths]
        for path in paths:
            try:
                for file in files_under(path) if os.path.isdir(path) else [path]:
                    yield from self._file(file, named=file == path)
            except OSError as error:
                yield unreadable(path, UnreadableError(error.strerror or "it cannot be listed"))
        for real, path in list(self._configs.items()):
            if os.path.join(real, "").startswith(tuple(roots)):
                yield from self._file(path, named=True, is_config=True)

    def _file(self, path: str, named: bool, is_config: bool = False) -> Iterator[Checked]:
        try:
            loaded = readers.load(path, named, is_config)
            if loaded is None or (real := os.path.realpath(path)) in self._done:
                return
            # Only what could come up again is remembered, so memory stays flat.
            if named or loaded[0] in ("yaml", "json"):
                self._done.add(real)
            yield self._check(path, *loaded)
        except UnreadableError as error:
            yield unreadable(path, error)
        except RecursionError:
            yield unreadable(path, UnreadableError("it is nested too deeply; simplify it"))

    def _check(self, path: str, kind: str, text: Text) -> Checked:
        found = readers.read(kind, text.content)
        for config in found.configs:
            for candidate in (os.path.join(os.path.dirname(path), config), config):
                if "\0" not in candidate and os.path.isfile(candidate):
                    self._configs.setdefault(
                        os.path.realpath(candidate), os.path.normpath(candidate)
                    )
        findings, remarks = self._judge(path, text.content, found)
        edits = [edit for remark in remarks for edit in remark.edits]
        if not self._fix or not edits:
            return Checked(path, findings)
        fixed = rewrite.apply(text.content, edits)
        try:
            remaining, left = self._judge(path, fixed, readers.read(kind, fixed))
        except UnreadableError:
            left = remarks
        # Edits that break the file, or leave more to edit, met something unforeseen.
        if any(remark.edits for remark in left):
            return Checked(path, [finding._replace(fixable=False) for finding in findings])
        return Checked(path, findings, text, fixed, remaining)

    def _judge(self, path: str, text: str, found: Found) -> tuple[list[Finding], list[Remark]]:
        by_remark: dict[Remark, list[str]] = {}
        for judge in self._judges:
            for remark in dict.fromkeys(_remarks(judge, text, found)):
                by_remark.setdefault(remark, []).append(str(judge.release.version))
        if not by_remark:
            return [], []
        starts = [0, *(match.end() for match in _LINE_END.finditer(text))]
        on_line, above = _silenced_lines(text, starts)
        findings: dict[Finding, None] = {}
        kept = []
        for remark in sorted(by_remark, key=lambda remark: remark.position):
            position, severity, kind, message, replacement = remark[:5]
            line = bisect_right(starts, position)
            first, *others = [bisect_right(starts, place) for place in remark.also_at] or [line]
            if {line, *others}.isdisjoint(on_line | above) and first not in above:
                column, releases = position - starts[line - 1] + 1, tuple(by_remark[remark])
                said = releases, message, replacement, bool(remark.edits)
                findings[Finding(path, line, column, severity, kind, *said)] = None
                kept.append(remark)
        return list(findings), kept


def _remarks(judge: Judge, text: str, found: Found) -> Iterable[Remark]:
    yield from found.remarks
    for site in found.sites:
        yield from judge.site(text, site)
    for entries in found.variables:
        yield from judge.variables(text, entries)
    for statement in found.imports:
        if remark := judge_import(statement, judge.release):
            yield remark


def _silenced_lines(text: str, starts: list[int]) -> tuple[set[int], set[int]]:
    """Lines that end in the comment, and lines below one that holds nothing else."""
    on_line, above = set(), set()
    for match in _SILENCER.finditer(text) if "sglang-compat" in text else ():
        line = bisect_right(starts, match.start())
        if text[starts[line - 1] : match.start()].strip():
            on_line.add(line)
        else:
            above.add(line + 1)
    return on_line, above


def unreadable(path: str, error: UnreadableError, action: str = "check") -> Checked:
    message = f"cannot {action} this file: {error}"
    return Checked(
        path, [Finding(path, error.line, 1, "error", "unreadable", (), message, None, False)]
    )
