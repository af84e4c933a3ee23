"""What the flags that were typed into a framework's parser mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._base.errors import CompatError, Problem, error_for
from .._base.redaction import is_secret
from .._options import Argument, FlagReader, Translator, read_arguments
from .._options.rules import setting_of
from .._options.rules.graph_config import CONFIG, split_config
from .._options.translation.config_file import expand
from .._options.translation.merging import laid_over
from .._releases import catalogue, newest_release


class Typed(NamedTuple):
    spelling: str  # with the framework's prefix
    flag: str
    texts: list[str]


class TypedFlags:
    def __init__(self, reader: FlagReader, skipped: set[str]) -> None:
        self._reader, self.source, self._skipped = reader, reader.source, skipped

    def is_for_a_secret(self, typed: Typed) -> bool:
        return any(is_secret(option) for option, _ in self._reader.records(typed.flag))

    def read(
        self, typed: Sequence[Typed], preset: Mapping[str, object]
    ) -> tuple[dict[str, object], dict[str, object]]:
        """The options as they were typed, and as far as `written_for` can spell them."""
        try:
            return self._read(typed, preset)
        except CompatError as error:
            raise error_for(self._as_typed(p, typed) for p in error.problems) from None

    def _read(
        self, typed: Sequence[Typed], preset: Mapping[str, object]
    ) -> tuple[dict[str, object], dict[str, object]]:
        source = self.source
        arguments = [Argument(flag, texts) for _, flag, texts in typed]
        if any(argument.flag == "--config" for argument in arguments):
            arguments = expand(arguments, self._reader)
        parsed = read_arguments(arguments, self._reader, frozenset())
        if parsed.problems:
            raise error_for(parsed.problems)
        options = laid_over(preset, parsed.options, source)
        # What `written_for` lacks is left out of the view. The builder still gets it.
        view = Translator(source, strict=False).keywords(options).kwargs
        if unlisted := [p for name in parsed.options if (p := self._unlisted(name, options, view))]:
            raise error_for(unlisted)
        self._refuse_skipped(parsed.options, view)
        return options, view

    def _refuse_skipped(self, typed: Mapping[str, object], view: Mapping[str, object]) -> None:
        """Another spelling, or a config file, can reach an option that is the framework's."""
        reached_by = {name: self._reached_by(name, value) for name, value in typed.items()}
        if taken := sorted(set(view).union(*reached_by.values()) & self._skipped):
            related = {name for option in taken for name in setting_of(option).names}
            related |= {name for name in typed if not reached_by[name].isdisjoint(taken)}
            message = f"this program sets {', '.join(taken)} itself. Use its own flags for that."
            raise error_for([Problem("conflict", tuple(related), message)])

    def _reached_by(self, name: str, value: object) -> set[str]:
        nested = split_config(value, newest_release())[0] if name == CONFIG else {}
        return {name, *nested, *setting_of(name).options_read(name, value, self.source)}

    def _unlisted(
        self, name: str, options: Mapping[str, object], view: Mapping[str, object]
    ) -> Problem | None:
        """A keyword may hold a value that a plugin adds. SGLang's own parser takes none."""
        installed = self._reader.release.choices.get(name, frozenset())
        choices, value = self.source.choices.get(name) or installed, view.get(name, options[name])
        if not choices or not isinstance(value, str):
            return None
        if value in choices | installed or f"{name}={value}" in catalogue.table("choices"):
            return None
        listed = ", ".join(sorted(choices))
        return Problem("invalid", (name,), f"invalid choice: {value!r} (choose from {listed}).")

    def _as_typed(self, problem: Problem, typed: Sequence[Typed]) -> Problem:
        spellings, message = {}, problem.message
        for spelling, flag, _ in typed:
            options = (option for option, _ in self._reader.records(flag))
            if not {flag, *options}.isdisjoint(problem.names):
                spellings[spelling] = flag
                message = message.removeprefix(f"{flag} is not valid: ")  # it lacks the prefix
        subject = f"argument {' and '.join(spellings)}: " if spellings else ""
        return problem._replace(message=subject + message)
