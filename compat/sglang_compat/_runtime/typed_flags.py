"""What the flags that were typed into a framework's parser mean."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import CompatError, Problem, error_for
from .._releases import catalogue
from .._translation import translate_quietly
from .._translation.argv_in import Argument, FlagReader, read_arguments
from .._translation.config_file import expand
from .._translation.merging import laid_over


class Typed(NamedTuple):
    spelling: str  # with the framework's prefix
    flag: str
    texts: list[str]


class TypedFlags:
    def __init__(self, reader: FlagReader) -> None:
        self._reader, self._source = reader, reader.source

    def read(
        self, typed: Sequence[Typed], preset: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options as they were typed, and as far as `written_for` can spell them."""
        try:
            return self._read(typed, preset)
        except CompatError as error:
            raise error_for(self._as_typed(p, typed) for p in error.problems) from None

    def _read(
        self, typed: Sequence[Typed], preset: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        source = self._source
        arguments = [Argument(flag, texts) for _, flag, texts in typed]
        if any(argument.flag == "--config" for argument in arguments):
            arguments = expand(arguments, self._reader)
        parsed = read_arguments(arguments, self._reader, frozenset())
        if parsed.problems:
            raise error_for(parsed.problems)
        options = laid_over(preset, parsed.options, source)
        # What `written_for` lacks is left out of the view. The builder still gets it.
        view = translate_quietly(options, None, None, source, source, (), False).kwargs
        if unlisted := [p for name in parsed.options if (p := self._unlisted(name, options, view))]:
            raise error_for(unlisted)
        return options, view

    def _unlisted(
        self, name: str, options: Mapping[str, Any], view: Mapping[str, Any]
    ) -> Problem | None:
        """A keyword may hold a value that a plugin adds. SGLang's own parser takes none."""
        choices = self._source.choices.get(name) or self._reader.release.choices.get(name)
        value = view.get(name, options[name])
        if not choices or not isinstance(value, str):
            return None
        installed = self._reader.release.choices.get(name, ())
        if (
            value in choices
            or value in installed
            or f"{name}={value}" in catalogue.table("choices")
        ):
            return None
        listed = ", ".join(sorted(choices))
        return Problem("invalid", (name,), f"invalid choice: {value!r} (choose from {listed}).")

    def _as_typed(self, problem: Problem, typed: Sequence[Typed]) -> Problem:
        spellings, message = {}, problem.message
        for spelling, flag, _ in typed:
            options = (option for option, _ in self._reader.records(flag))
            if not {flag, *options}.isdisjoint(problem.names):
                spellings[spelling] = flag
                message = re.sub(rf"^{re.escape(flag)} is not valid: ", "", message)
        subject = f"argument {' and '.join(spellings)}: " if spellings else ""
        return problem._replace(message=subject + message)
