"""The tables of docs/reference/rules.md, from the rules and the catalogue."""

from __future__ import annotations

from collections.abc import Iterator

from sglang_compat import CompatError
from sglang_compat._base.redaction import show
from sglang_compat._options import Translator
from sglang_compat._options.rules import OBSTACLES, SETTINGS, Values
from sglang_compat._options.rules.setting import Setting, is_variable
from sglang_compat._options.rules.single_value import SingleValue
from sglang_compat._options.rules.spellings import Choice, Inverted, Milliseconds, Spelling, Switch
from sglang_compat._releases import catalogue
from sglang_compat._releases.named import every_release, newest_release

from .support import markdown_table

_EAGLE = {"speculative_algorithm": "EAGLE3"}
_KEPT_BESIDE: tuple[Values, ...] = (
    {},
    _EAGLE,
    {**_EAGLE, "speculative_eagle_topk": 4},
    {**_EAGLE, "enable_mixed_chunk": True},
    {"speculative_algorithm": "NGRAM"},
    {"speculative_algorithm": "DFLASH"},
)
_PREFILL_GRAPHS: tuple[Values, ...] = (
    {"enable_piecewise_cuda_graph": False},
    {"enable_piecewise_cuda_graph": True},
    {"enforce_piecewise_cuda_graph": True},
    {"cuda_graph_backend_prefill": "breakable"},
    {"cuda_graph_backend_prefill": "full"},
)


def _works_on(setting: Setting, name: str) -> list[str]:
    if isinstance(setting, SingleValue):
        return [r.basis for r in every_release() if setting.spellings[name].works_on(r)]
    return catalogue.readers(name) if is_variable(name) else catalogue.releases_with("fields", name)


def _names(setting: Setting) -> Iterator[str]:
    for name in setting.names:
        releases = catalogue.spans(_works_on(setting, name))
        if releases or not name.startswith("SGL_"):
            yield f"`{name}` ({releases or 'no release reads it'})"


def _notes(spelling: Spelling) -> Iterator[str]:
    if isinstance(spelling, Switch) and spelling.on is not True:
        yield f"`{spelling.name}` selects `{spelling.on}`"
    if isinstance(spelling, (Inverted, Milliseconds)):
        yield f"`{spelling.name}` is {'inverted' if isinstance(spelling, Inverted) else 'in ms'}"
    if isinstance(spelling, Choice):
        for old, new in spelling.successors.items():
            inexact = " (inexact)" if old in spelling.approximate else ""
            yield f"`{old}` became `{new}`{inexact}"
        yield from (f"`{value}`: {reason}" for value, reason in spelling.removed.items())
    if spelling.inexact:
        yield f"inexact: {spelling.inexact}"


def _row(setting: Setting) -> str:
    notes = [setting.summary]
    if isinstance(setting, SingleValue):
        own = (s for name, s in setting.spellings.items() if not name.startswith("SGL_"))
        notes += [note for spelling in own for note in _notes(spelling)]
        if setting.no_op:
            notes.append("dropped on releases that lack it")
    return f"| {'<br>'.join(_names(setting))} | {'; '.join(filter(None, notes))} |"


def _pinned(options: Values, written_for: str) -> list[str]:
    changes = Translator(newest_release(), written_for).keywords(options, {}).changes
    return [f"`{show(change.new)}`" for change in changes if change.kind == "pinned"]


def _kept() -> Iterator[tuple[str, str, str]]:
    """Each row has only what the rows for a part of its options lack."""
    for options in _KEPT_BESIDE:
        parts = [part for part in _KEPT_BESIDE if part.items() < options.items()]
        sources: dict[str, list[str]] = {}
        for version in catalogue.versions():
            listed = {pin for part in parts for pin in _pinned(part, version)}
            for pin in _pinned(options, version):
                if pin not in listed:
                    sources.setdefault(pin, []).append(version)
        for pin, versions in sources.items():
            yield f"`{show(options)}`" if options else "Any", catalogue.spans(versions), pin


def _obstacles() -> Iterator[tuple[str, str]]:
    names: dict[str, list[str]] = {}
    for option in dict.fromkeys(obstacle.option for obstacle in OBSTACLES):
        own = [obstacle for obstacle in OBSTACLES if obstacle.option == option]
        releases = [r.basis for r in every_release() if any(each.holds_on(r) for each in own)]
        note = "" if own[0].is_on is bool else " (some values)"
        names.setdefault(catalogue.spans(releases), []).append(f"`{option}`{note}")
    return ((", ".join(options), releases) for releases, options in names.items())


def _prefill_graphs() -> Iterator[tuple[str, str]]:
    for options in _PREFILL_GRAPHS:
        outputs: dict[str, list[str]] = {}
        for release in every_release():
            try:
                result = Translator(release).keywords(options)
                note = "" if all(change.exact for change in result.changes) else " (inexact)"
                output = f"`{show(result.kwargs)}`{note}" if result.kwargs else "dropped"
            except CompatError:
                output = "unsupported"
            outputs.setdefault(output, []).append(release.basis)
        cells = (f"{catalogue.spans(versions)}: {output}" for output, versions in outputs.items())
        yield f"`{show(options)}`", "<br>".join(cells)


def tables() -> str:
    kept = markdown_table(
        ("Your options", "`written_for`", f"Set on {newest_release()}"), [*_kept()]
    )
    obstacles = markdown_table(
        ("Options", "`written_for` that keeps prefill graphs off"), [*_obstacles()]
    )
    graphs = markdown_table(("Input", "Output"), [*_prefill_graphs()])
    lines = ["## What `written_for` keeps", "", kept, "", obstacles, ""]
    lines += ["## Prefill CUDA graphs", "", graphs, ""]
    for title, variables in (("Options", False), ("Variables", True)):
        chosen = [s for s in SETTINGS if all(map(is_variable, s.names)) == variables]
        lines += [f"## {title}", "", "| Names of one setting (releases) | Notes |", "|---|---|"]
        lines += [*map(_row, chosen), ""]
    return "\n".join(lines).rstrip()
