"""Checks files and folders, one file at a time."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from .._base.files import Text, UnreadableError
from . import readers
from .facts import ConfigKeys, ConfigUse, Keywords, OptionSet, Program, Unchecked
from .files import File, ListingError, files_under, load
from .findings import Finding
from .one_file import Result, check_text
from .project import Target

_SERVICES = re.compile(r"""^["']?services["']?[ \t]*:""", re.MULTILINE)
# Only at the start of a line: Docker has {{.Name}} in its own values.
_TEMPLATE_TAG = re.compile(r"^[ \t]*(?:\{\{|\{%|<%)", re.MULTILINE)


class Checked(NamedTuple):
    path: str
    result: Result
    text: Text | None = None


class TreeChecker:
    def __init__(
        self, targets: Sequence[Target], is_excluded: Callable[[str], bool], *, fixes: bool
    ) -> None:
        self._targets, self._is_excluded, self._fixes = targets, is_excluded, fixes
        self._loaders: dict[str, list[ConfigUse]] = {}  # by the real path of the config

    def run(self, paths: Sequence[str]) -> Iterator[Checked]:
        """Reads twice: a file's findings depend on what the other files declare."""
        wanted: dict[str, tuple[str, bool]] = {}  # by real path: the path, and if it was named
        data: dict[str, tuple[str, bool]] = {}  # YAML and JSON wait for the commands that load them
        listed: set[str] = set()  # the real paths of the files that are named, or that git lists
        for path in paths:
            skipped: list[str] = []
            for name in self._files(path, skipped):
                is_named, real = name == path, os.path.realpath(name)
                listed.add(real)
                try:
                    file = load(name, is_named=is_named)
                except UnreadableError:  # the second reading reports it, once
                    wanted.setdefault(real, (name, is_named))
                    continue
                if file:
                    self._targets[0].project.seen.add(name, file.kind, file.text.content)
                    group = data if file.kind in ("yaml", "json") and file.is_config else wanted
                    group.setdefault(real, (name, is_named))
            for folder in skipped:
                if not self._is_excluded(folder):
                    yield _skipped(
                        folder, 1, "this folder cannot be listed", "unreadable folder(s)"
                    )
        for real, (name, is_named) in wanted.items():
            if real not in self._loaders:
                yield from self._check(name, is_named=is_named)
            else:
                data[real] = name, is_named
        roots = tuple(os.path.join(os.path.realpath(path), "") for path in paths)
        for real in self._loaders.keys() - wanted.keys():
            if os.path.join(real, "").startswith(roots) and not self._is_excluded(real):
                data.setdefault(real, (os.path.relpath(real), True))
        for real, (name, is_named) in data.items():
            loaders = self._loaders.get(real, ())
            objection = "" if real in listed else "git ignores this file; name it to have it fixed"
            yield from self._check(name, is_named=is_named, loaders=loaders, objection=objection)

    def _files(self, path: str, skipped: list[str]) -> Iterator[str]:
        try:
            for name in files_under(path, skipped) if os.path.isdir(path) else [path]:
                if not self._is_excluded(name):
                    yield name
        except OSError as error:
            raise ListingError(f"cannot list the files in {path}: {error}") from None

    def _check(
        self, path: str, *, is_named: bool, loaders: Sequence[ConfigUse] = (), objection: str = ""
    ) -> Iterator[Checked]:
        file = None
        try:
            file = load(path, is_named=is_named or bool(loaders))
            if file is None:
                return
            read = partial(_read, file, loaders)
            programs = read(file.text.content)
            self._note_configs(path, file.text.content, programs)
            # Without --fix, the second reading is spent only where it often changes the answer.
            target = self._targets[0]
            verifies = self._fixes or len(self._targets) > 1 or target.source is not target.release
            result = check_text(
                path,
                file.text.content,
                programs,
                self._targets,
                read if verifies else None,
                objection,
            )
            yield Checked(path, result, file.text)
        except RecursionError:
            yield unreadable(path, UnreadableError("it is nested too deeply; simplify it"))
        except UnreadableError as error:
            if file and not is_named and not loaders and _may_be_a_template(path, file):
                reason: Unchecked = "YAML or JSON file(s) that cannot be parsed"
                yield _skipped(path, error.line, str(error), reason)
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


def _read(file: File, loaders: Sequence[ConfigUse], text: str) -> list[Program]:
    is_loaded = any(use.command.receiver == "sglang" for use in loaders)
    programs = readers.read(
        file.kind, text, is_config=file.is_config or is_loaded, is_loaded=is_loaded
    )
    if not loaders:
        return programs
    (program,) = programs
    facts = [
        _as_loaded(fact, loaders) if isinstance(fact, OptionSet) else fact for fact in program.facts
    ]
    return [program._replace(facts=tuple(facts))]


def _as_loaded(config: OptionSet, loaders: Sequence[ConfigUse]) -> OptionSet:
    if any(use.has_other_options for use in loaders):
        config = replace(config, unseen="the command that loads it has options too")
    if any(use.is_shared for use in loaders) and isinstance(config, (ConfigKeys, Keywords)):
        objection = "the script that loads it may read it too"
        config = replace(
            config, items=tuple(item._replace(objection=objection) for item in config.items)
        )
    return config


def unreadable(path: str, error: UnreadableError, action: str = "check") -> Checked:
    message = f"cannot {action} this file: {error}"
    finding = Finding(path, error.line, 1, "error", "unreadable", (), message, None, False)
    return Checked(path, Result([finding], Counter()))


def _may_be_a_template(path: str, file: File) -> bool:
    """Other programs take files that are only nearly YAML or JSON. SGLang and Compose do not."""
    text = file.text.content
    has_services = _SERVICES.search(text) and not _TEMPLATE_TAG.search(text)
    is_compose = has_services or os.path.basename(path).startswith(("compose.", "docker-compose"))
    return file.kind in ("yaml", "json") and not file.is_config and not is_compose


def _skipped(path: str, line: int, cause: str, reason: Unchecked) -> Checked:
    finding = Finding(path, line, 1, "note", "skipped", (), f"not checked: {cause}", None, False)
    return Checked(path, Result([finding], Counter([reason])))
