"""Checks files and folders, one file at a time."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

from .._base.files import UnreadableError
from .._releases import named_release
from . import readers
from .facts import ConfigKeys, ConfigUse, Fact, Keywords, OptionSet, Program
from .files import File, files_under, in_repository, kind_by_name, load
from .findings import NOT_CHECKED, Finding
from .fixes.safety import EXPECTED
from .one_file import Result, check_text
from .project import Project, Target
from .readers.python.context import Home
from .readers.python.modules import Modules
from .readers.python.statements import exports_of

_SERVICES = re.compile(r"""^["']?services["']?[ \t]*:""", re.MULTILINE)
# Only at the start of a line: Docker has {{.Name}} in its own values.
_TEMPLATE_TAG = re.compile(r"^[ \t]*(?:\{\{|\{%|<%)", re.MULTILINE)
_SNAPSHOT = re.compile(r"(^|/)tests?/.*(expected|golden|snapshot)|(^|/)__snapshots__/")


class _Entry(NamedTuple):
    path: str
    is_named: bool
    is_config: bool = False
    is_ignored: bool = False  # by git


class Tree:
    """Reads twice: a file's findings depend on what the other files declare."""

    def __init__(self, paths: Sequence[str], project: Project) -> None:
        self._roots = tuple(os.path.join(os.path.realpath(path), "") for path in paths)
        self._project, self._excludes = project, project.settings.excludes
        self._loaders: dict[str, list[ConfigUse]] = {}  # by the real path of the config
        self._wanted: dict[str, _Entry] = {}  # by real path
        self._listed: list[str] = []  # the files that are named, or that git lists
        self._closed: list[str] = []  # the folders that cannot be listed
        self._modules = Modules(exports_of)
        for path in paths:
            for name in files_under(path, self._closed) if os.path.isdir(path) else [path]:
                if not self._excludes(name):
                    self._add(name, is_named=name == path)
                elif kind_by_name(name) != "markdown":
                    project.seen.skipped_files.append(name)

    def _add(self, path: str, *, is_named: bool) -> None:
        self._listed.append(path)
        try:
            file = self._project.read(path, is_named=is_named)
        except UnreadableError:  # the second reading reports it, once
            self._wanted.setdefault(os.path.realpath(path), _Entry(path, is_named))
            return
        if file and file.kind != "requirements":
            self._wanted.setdefault(os.path.realpath(path), _Entry(path, is_named, file.is_config))

    def check(self, targets: Sequence[Target], *, fixes: bool) -> Iterator[Result]:
        for folder in filterfalse(self._excludes, self._closed):
            yield _skipped(folder, 1, "this folder cannot be listed", "unreadable folder(s)")
        configs = {}  # they wait for the commands that load them
        for real, entry in self._wanted.items():
            if entry.is_config or real in self._loaders:
                configs[real] = entry
            else:
                yield from self._check(entry, real, targets, fixes)
        others = self._loaders.keys() - self._wanted.keys()
        listed = set(map(os.path.realpath, self._listed if others else ()))
        for real in others:
            if os.path.join(real, "").startswith(self._roots) and not self._excludes(real):
                configs[real] = _Entry(os.path.relpath(real), True, is_ignored=real not in listed)
        for real, entry in configs.items():
            yield from self._check(entry, real, targets, fixes)

    def _check(
        self, entry: _Entry, real: str, targets: Sequence[Target], fixes: bool
    ) -> Iterator[Result]:
        path, file, loaders = entry.path, None, tuple(self._loaders.get(real, ()))
        is_named = entry.is_named or bool(loaders)
        objection = "git ignores this file; name it to have it fixed" if entry.is_ignored else ""
        if _SNAPSHOT.search(real) and _SNAPSHOT.search(in_repository(real)):
            objection = EXPECTED
        # Without --fix, the second reading is spent only where it often changes the answer.
        verifies = fixes or len(targets) > 1 or targets[0].source is not targets[0].release
        versions = self._project.pinned if fixes else ()
        pinned = [self._project.target(named_release(each, "written_for")) for each in versions]
        try:
            if file := load(path, is_named=is_named):
                home = Home(self._modules, os.path.dirname(real))
                read, text = partial(_read, file, loaders, home), file.text.content
                programs = read(text)
                self._note_configs(path, text, programs)
                again = read if verifies else None
                result = check_text(path, text, programs, targets, again, objection, pinned)
                yield result._replace(path=path, text=file.text)
        except RecursionError:
            yield unreadable(path, UnreadableError("it is nested too deeply; simplify it"))
        except UnreadableError as error:
            if file and not is_named and _may_be_a_template(path, file):
                reason = "YAML or JSON file(s) that cannot be parsed"
                yield _skipped(path, error.line, str(error), reason)
            elif kind_by_name(path) == "requirements":
                yield _skipped(path, 1, str(error), "unreadable file(s) that may pin SGLang")
            else:
                yield unreadable(path, error)

    def _note_configs(self, path: str, text: str, programs: list[Program]) -> None:
        uses = [use for program in programs for use in program.all(ConfigUse)]
        names = Counter(os.path.basename(use.path) for use in uses)
        mentions = Counter(re.findall(r"[\w.-]+", text) if uses else ())
        for use in uses:
            name = os.path.basename(use.path)
            use = use._replace(is_shared=mentions[name] > names[name])
            for candidate in (os.path.join(os.path.dirname(path), use.path), use.path):
                if "\0" not in candidate and os.path.isfile(candidate):
                    self._loaders.setdefault(os.path.realpath(candidate), []).append(use)
                    break


def _read(file: File, loaders: Sequence[ConfigUse], home: Home, text: str) -> list[Program]:
    is_loaded = any(use.is_sglangs_loader for use in loaders)
    programs = readers.read(file.kind, text, file.is_config or is_loaded, is_loaded, home)
    loaded = partial(_as_loaded, loaders=loaders)
    return [p._replace(facts=tuple(map(loaded, p.facts))) if loaders else p for p in programs]


def _as_loaded(fact: Fact, loaders: Sequence[ConfigUse]) -> Fact:
    if isinstance(fact, OptionSet) and any(use.has_other_options for use in loaders):
        fact = replace(fact, unseen="the command that loads it has options too")
    if isinstance(fact, (ConfigKeys, Keywords)) and any(use.is_shared for use in loaders):
        objection = "the script that loads it may read it too"
        fact = replace(fact, items=[item._replace(objection=objection) for item in fact.items])
    return fact


def unreadable(path: str, error: UnreadableError, action: str = "check") -> Result:
    message = f"cannot {action} this file: {error}"
    return Result([Finding(path, error.line, 1, "error", "unreadable", message)])


def _may_be_a_template(path: str, file: File) -> bool:
    """Other programs take files that are only nearly YAML or JSON. SGLang and Compose do not."""
    text = file.text.content
    has_services = _SERVICES.search(text) and not _TEMPLATE_TAG.search(text)
    is_compose = has_services or os.path.basename(path).startswith(("compose.", "docker-compose"))
    return file.kind in ("yaml", "json", "draft") and not file.is_config and not is_compose


def _skipped(path: str, line: int, cause: str, reason: str) -> Result:
    shown = Finding(path, line, 1, "note", "skipped", f"not checked: {cause}")
    return Result([shown, shown._replace(kind=NOT_CHECKED, message=reason)])
