"""What a file is checked against: a release, and what the repository declares for itself."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from .._base.files import UnreadableError, read_bytes
from .._options import passthrough_names, source_release
from .._releases import Release, catalogue, implied_field
from .facts import ConfigKeys, OptionSet
from .files import File, files_under, in_repository, load, repository_of
from .findings import Option
from .pins import Pin, deciding, pins_in
from .settings import Settings
from .snippets import without_comment_lines

_OWN_FLAG = re.compile(
    r"""(?:add_argument|option|Option)\(\s*(?:["']-\w+["'],\s*)?["']--([\w-]+)"""
)
_OWN_FIELD = re.compile(
    r"""\bsglang_(\w+)(?::[ \t]*[A-Za-z"]|["'],?\s*(?:\)|type=|default=|action=))"""
)
# A name in quotes may be for `setattr`, unless it is for `getattr` or `hasattr`.
_ASSIGNED = re.compile(r"""\.sglang_(\w+)[ \t]*=[^=]|(?<!args, )["']sglang_(\w+)["']""")
_TRANSLATED_PREFIX = re.compile(r"""add_arguments\([^()]{0,200}?prefix=["']([\w-]+)["']""")
_READ_IN_PYTHON = re.compile(
    r"""(?:getenv\(|environ\.get\(|_env_var\(|environ\[)\s*["'](\w+)["'](?!\]\s*=[^=])"""
)
# X="${X:-1}" only gives a default.
_READ_IN_SHELL = re.compile(r"""\b(SGL\w+)="?\$\{\1:?-|\$\{?(SGL\w+)""")
# Any mention of a variable that does not just set it.
_USED_VARIABLE = re.compile(
    r"(?<!ENV )(?<!name: )(?<!setdefault\(.)\b((?:SGL|SYNC_TOKEN_|RETURN_ORIGINAL_)\w+)\b"
    r"""(?!["']?\]?[ \t]*(?:=[^=]|:[ \t]+[^\s#]))"""
)
_VALUE = re.compile(
    r"""(SGL\w+)["'\]]*(?:\s+value\w*:| *[=:,]| ) *(?=("[^"\n]*"|'[^'\n]*'|[^\s,;)}]*))"""
)
_VARIABLE = re.compile(r"(?:SGL|SYNC_TOKEN_|RETURN_ORIGINAL_)\w+")
# Patterns that start with fixed text are much faster than one with alternatives.
_BEFORE_A_KEY = [rf"""{start}\s*["']""" for start in (r"\[", r"get\(", r"pop\(", r"attr\([\w.]+,")]
_READ_KEYS = [re.compile(rf"{start}([a-z\d]+[_-][\w-]+)") for start in (r"\.", *_BEFORE_A_KEY)]
_READ_BACK = re.compile(r"""server_(?:args|info)(?:\.|[^\n=]{0,20}?[\[(,] ?["'])(\w+)\b(?!\()""")
_LOOKED_UP_FLAG = re.compile(
    r"(?:(?:index|remove|count|replace|startswith|get|pop)\(|[=!]=|=~|\b(?:grep|sed) [^|;&]{0,80}?)"
    r"""[\s*"']{0,8}(--[\w-]+)|(--[\w-]+)=?["'] +(?:not )?in\b"""
)
_TEST_FILE = re.compile(r"(^|/)(tests?/|test_|conftest)")


class Declarations:
    def __init__(self) -> None:
        self.pins: list[Pin] = []
        self.python_files: list[str] = []  # also those that never mention SGLang
        self.skipped_files: list[str] = []  # such as templates, and those that are excluded
        self.flags: set[str] = set()  # without the dashes
        self.fields: set[str] = set()  # the x of each field or destination named sglang_x
        self.assigned_fields: set[str] = set()
        self.translated_prefixes: set[str] = set()
        self.looked_up_flags: set[str] = set()
        self.keys: set[str] = set()  # the options that its Python reads as a key or an attribute
        self.read_back: set[str] = set()  # and those that it reads from a server's settings
        self.values: dict[str, set[str]] = {}  # each variable's, as they are written
        self.read_variables: set[str] = set()
        self.used_variables: set[str] = set()  # read, passed on or unset
        self.uses_sglangs_parser = False
        self.derives_flags = False  # it makes prefixed flags from SGLang's own
        self.has_admin_key = False
        self.begins_weight_updates = False

    def add(self, path: str, kind: str, text: str) -> None:
        if kind == "markdown":
            return
        # Other Python has versions in its messages and tests.
        if kind != "python" or os.path.basename(path) == "setup.py":
            self.pins += pins_in(text, path)
        for line in text.splitlines():
            if "SGL" in line or "SYNC_TOKEN_" in line or "RETURN_ORIGINAL_" in line:
                self.used_variables.update(_USED_VARIABLE.findall(line + "\n"))
            if "--" in line:
                self.looked_up_flags.update(map("".join, _LOOKED_UP_FLAG.findall(line)))
        for name, value in _VALUE.findall(without_comment_lines(text)) if "SGL" in text else ():
            self.values.setdefault(name, set()).add(value.strip("\"'"))
        if "$" in text:
            self.read_variables.update(name for _, name in _READ_IN_SHELL.findall(text))
        self.has_admin_key |= "admin_api_key" in text or "admin-api-key" in text
        self.begins_weight_updates |= "begin_weight_update" in text
        if kind != "python":
            return
        self.read_back.update(_READ_BACK.findall(text))
        keys = {key for pattern in _READ_KEYS for key in pattern.findall(text)}
        self.keys |= catalogue.table("fields").keys() & map(implied_field, keys)
        self.uses_sglangs_parser |= "ServerArgs.add_cli_args" in text
        self.derives_flags |= "ServerArgs.add_cli_args" in text and "sglang-" in text
        if "env" in text:
            self.read_variables.update(_READ_IN_PYTHON.findall(text))
        if "--" in text:
            self.flags.update(_OWN_FLAG.findall(text))
        if "sglang_" in text:
            self._add_fields(text)
        if "sglang_compat" in text:
            self.translated_prefixes.update(_TRANSLATED_PREFIX.findall(text))

    def has_flag(self, flag: str) -> bool:
        """Fields become flags with typer and its like, unless the flags come from SGLang."""
        return flag in self.flags or (self.has_field(flag) and not self.derives_flags)

    def looks_up(self, option: Option, option_set: OptionSet) -> bool:
        if option_set.prefix and self.has_field(option.typed.lstrip("-")):
            return True
        is_a_key = isinstance(option_set, ConfigKeys) and option.name in self.keys
        return is_a_key or option.typed in self.looked_up_flags

    def has_field(self, flag: str) -> bool:
        return flag.replace("-", "_").removeprefix("sglang_") in self.fields

    def _add_fields(self, text: str) -> None:
        self.assigned_fields.update(map("".join, _ASSIGNED.findall(text)))
        for field in _OWN_FIELD.finditer(text):
            before = text[max(field.start() - 6, 0) : field.start()]
            is_annotated = text[field.end(1)] == ":" and before[-1:].isspace()
            if is_annotated or before[:5] == "dest=":
                self.fields.add(field[1])


class Project:
    """A hook checks a few files, whose flags another file may declare.

    So the rest of the repository is read too, but only once something depends on it.
    """

    def __init__(self, paths: Sequence[str], settings: Settings) -> None:
        self.settings, self.seen = settings, Declarations()
        prefixes = (prefix.lstrip("-") for prefix in settings.translated_prefixes)
        self.seen.translated_prefixes.update(prefix.replace("_", "-") for prefix in prefixes)
        self._checked = {os.path.realpath(path) for path in paths}
        self._unread = set(filter(None, map(repository_of, self._checked))) - self._checked
        self.classes_with = cache(self._classes_with)

    @property
    def declared(self) -> Declarations:
        while self._unread:
            for path in files_under(os.path.relpath(self._unread.pop()), skipped=[]):
                with suppress(UnreadableError):
                    self.read(path, is_named=False)
        return self.seen

    def read(self, path: str, *, is_named: bool) -> File | None:
        if path.endswith(".py"):
            self.seen.python_files.append(path)
        if file := load(path, is_named=is_named):
            self.seen.add(path, file.kind, file.text.content)
        elif not path.endswith(".py"):
            self.seen.skipped_files.append(path)
        return file

    @cached_property
    def environment(self) -> dict[str, str]:
        """Each variable that the repository may set. It is on, if it ever is."""
        return {
            name: "0" if all(value.lower() in ("0", "false") for value in values) else "1"
            for name, values in self.declared.values.items()
        }

    @cached_property
    def named_in_skipped_files(self) -> dict[str, str]:
        """Each variable, and a file that names it."""
        paths = (p for p in self.declared.skipped_files if os.path.realpath(p) not in self._checked)
        return {name: path for path, text in _texts(paths) for name in _VARIABLE.findall(text)}

    @cached_property
    def _python(self) -> list[str]:
        """Without the tests, whose fakes have the very names that SGLang had."""
        paths = (p for p in self.declared.python_files if not _TEST_FILE.search(in_repository(p)))
        return [text for _, text in _texts(paths)]

    def _classes_with(self, name: str, *, assignments: bool = False) -> set[str]:
        """The first line of each class that defines `name`, and perhaps each `x` in `x.name = `."""
        defined = rf"(?:^(?:  |    |\t)(?:(?:async )?def )?|self\.(?!\w+\()){name}(?:\(|:| =[^=])"
        pattern = re.compile(rf"^(class .*)|^def |{defined}|\b(\w+)\.{name} =[^=]", re.MULTILINE)
        owners = set()
        for text in self._python:
            inside = ""
            for found in pattern.finditer(text) if name in text else ():
                if found[1] or found[0] == "def ":
                    inside = found[1] or ""
                elif assignments or not found[2]:
                    owners.add(found[2] or inside)
        return owners - {""}

    @cached_property
    def all_pins(self) -> list[Pin]:
        """Those among the files to check, or else those of the repository around them."""
        pins = self.seen.pins or self.declared.pins
        return [pin for pin in pins if not self.settings.excludes(pin.file)]

    @cached_property
    def pinned(self) -> dict[str, Pin]:
        """The releases on which a fix is tried. Both ends of a range count."""
        pins, versions = self.all_pins, catalogue.versions()
        oldest = {v: pin for pin in pins for v in list(filter(pin.allows, versions))[:1]}
        return oldest | {pin.version: pin for pin in deciding(pins)}

    def target(self, release: Release, written_for: str | None = None) -> Target:
        passthrough = passthrough_names(self.settings.passthrough)
        return Target(release, source_release(written_for, release), passthrough, self)


def _texts(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Only for searching. Without its zero bytes, UTF-16 shows its names too."""
    for path in paths:
        with suppress(UnreadableError):
            yield path, read_bytes(path).replace(b"\0", b"").decode("utf-8", "replace")


class Target(NamedTuple):
    release: Release
    source: Release  # the release that the files were written for; by default, `release`
    passthrough: frozenset[str]
    project: Project

    @property
    def old_releases(self) -> Sequence[str]:
        """Those on which the files may work today."""
        versions, now = catalogue.versions(), catalogue.positions()[self.release.basis]
        return versions[:now] if self.source is self.release else [self.source.basis]

    def translates(self, prefix: str) -> bool:
        """Whether the project's flags with this prefix go through `add_arguments`."""
        return prefix.replace("_", "-") in self.project.declared.translated_prefixes
