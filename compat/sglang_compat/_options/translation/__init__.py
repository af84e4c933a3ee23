"""Options, flags and variables in; the same out, with a list of changes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal

from ..._base.errors import Problem, error_for, refusal, warn, warn_once
from ..._base.redaction import REDACTED, redact
from ..._releases import Release, ReleaseLike, get_release, named_release
from ..rules.kept import kept_by_environment
from ..rules.setting import Context, Values, is_variable
from . import argv_in, inputs
from .argv_out import for_command_line, write_argv
from .result import Change, Translation
from .settings import Outcome, changed_defaults, pin, translate_settings


def translate(
    kwargs: Mapping[str, object] | None = None,
    *,
    argv: Iterable[str] | None = None,
    env: Mapping[str, str] | None = None,
    release: ReleaseLike | None = None,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
) -> Translation:
    """Rewrites options or flags, and environment variables, for a release.

    Returns a `Translation`. It never changes its arguments or `os.environ`, and is thread-safe.
    Translating a result again changes nothing.

    Args:
        kwargs: Options, by their names in any release, in any mapping (OmegaConf too).
        argv: Flags, instead of `kwargs`. If one is repeated, the last wins. Flags override
            `--config FILE` (YAML or JSON). An exact name wins over an abbreviation, which is
            looked up in `written_for` first.
        env: Environment variables. Without it, an option that became a variable is unsupported.
            The result has only the name that the release reads.
        release: The release to translate for. Default: the installed one.
        written_for: The release that the input was written for. It may be older than 0.5.1.
        passthrough: Options, flags or variables that only your patched SGLang has. They are
            passed on unchanged. A flag's values stay strings, unless the installed build has it.
        strict: If false, unsupported and unknown inputs are dropped with a warning.
            Conflicts and invalid values still raise `CompatError`.
    """
    translator = Translator(release, written_for, passthrough, strict)
    if kwargs is not None and argv is not None:
        raise refusal("invalid", "argv", "Pass kwargs or argv, not both.")
    if argv is not None:
        result = translator.flags(argv, env)
    elif kwargs is not None:
        result = translator.keywords(kwargs, env)
    else:
        result = translator.variables(env)
    announce(result.changes)
    return result


def adapt_sglang_server_args_kwargs(kwargs: Mapping[str, object]) -> dict[str, Any]:
    """Returns `kwargs` as the installed `ServerArgs` takes them: `translate(kwargs).kwargs`."""
    return translate(kwargs).kwargs


def source_release(written_for: ReleaseLike | None, release: Release) -> Release:
    if written_for is None:
        return release
    source = named_release(written_for, "written_for")
    return release if source.basis == release.basis else source


def announce(changes: Iterable[Change]) -> None:
    for change in changes:
        if change.exact:
            continue
        if change.kind == "dropped":
            warn(str(change))
        else:
            warn_once(str(change))


class Translator:
    """`translate` without its warnings. `source` is the release that the input was written for."""

    def __init__(
        self,
        release: ReleaseLike | None = None,
        written_for: ReleaseLike | None = None,
        passthrough: object = (),
        strict: bool = True,
    ) -> None:
        self.release = get_release(release)
        self.source = source_release(written_for, self.release)
        self.passthrough = inputs.passthrough_names(passthrough)
        self._strict = strict

    def keywords(self, kwargs: object, env: object = None) -> Translation:
        options = inputs.as_dict("kwargs", kwargs)
        return self._translate(argv_in.Parsed(options, {}, [], []), env, "keywords")

    def flags(self, argv: object, env: object = None) -> Translation:
        reader = argv_in.FlagReader(self.source, self.release)
        arguments = argv_in.split(inputs.as_words("argv", argv))
        if "config" not in self.passthrough and any(a.flag == "--config" for a in arguments):
            from .config_file import expand

            arguments = expand(arguments, reader)
        parsed = argv_in.read_arguments(arguments, reader, self.passthrough)
        return self._translate(parsed, env, "flags")

    def variables(self, env: object) -> Translation:
        return self._translate(argv_in.Parsed({}, {}, [], []), env, None)

    def _translate(
        self, given: argv_in.Parsed, env: object, form: Literal["keywords", "flags"] | None
    ) -> Translation:
        release, patched = self.release, self.passthrough
        environment = {} if env is None else inputs.as_dict("env", env)
        present = [name for name in given.options if name in patched] if patched else []
        untouched = {name: given.options.pop(name) for name in present}
        options = inputs.checked_options(given.options, release)
        variables = inputs.checked_variables(environment, patched)
        context = Context(
            release,
            self.source,
            options=None if form is None else options.values,
            env=None if env is None else variables.values,
        )
        problems = [*given.problems, *options.problems, *variables.problems]
        outcome = _translate_or_drop(context, problems, self._strict)
        if form is not None and self.source is not release:
            pin(outcome, kept_by_environment(context, variables.values))
        written = dict(outcome.values)
        environment.update({n: written.pop(n) for n in filter(is_variable, outcome.values)})
        changes = [*given.changes, *options.changes, *outcome.changes]
        if form == "flags":
            changes += for_command_line(written, release).changes
        if form is not None and self.source is not release:
            changes += changed_defaults(context, outcome.values)
        unset = sorted(variables.values.keys() - outcome.values.keys())
        for name in unset:
            del environment[name]
        verbatim = {name: given.verbatim.get(name) for name in patched}
        return Translation(
            kwargs={**written, **untouched},
            env=environment,
            unset=unset,
            changes=changes,
            write_argv=partial(write_argv, release, verbatim),
            hidden=patched,
        )


def _translate_or_drop(context: Context, found: list[Problem], strict: bool) -> Outcome:
    """Raises every problem at once, or drops the inputs at fault and tries again."""
    dropped: list[Change] = []
    while True:
        outcome = translate_settings(context)
        problems, found = [*found, *outcome.problems], []
        if not problems and not dropped:
            return outcome
        fatal = [p for p in problems if strict or p.kind in ("conflict", "invalid")]
        if fatal:
            raise error_for(fatal)
        given = {**(context.options or {}), **(context.env or {})}
        for problem in sorted(problems):
            old = redact({name: given.get(name, REDACTED) for name in problem.names})
            dropped.append(Change(old, {}, "dropped", exact=False, reason=problem.message))
        if not outcome.problems:
            return outcome._replace(changes=[*dropped, *outcome.changes])
        names = {name for problem in problems for name in problem.names}
        if names.isdisjoint(given):
            raise error_for(outcome.problems)
        context = context._replace(
            options=_without(context.options, names), env=_without(context.env, names)
        )


def _without(values: Values | None, names: set[str]) -> Values | None:
    return None if values is None else {n: v for n, v in values.items() if n not in names}
