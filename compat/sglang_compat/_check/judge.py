"""What breaks, on one release, among the options and variables that a file sets."""

from __future__ import annotations

from collections.abc import Iterator

from .._releases import Release
from .._rules import setting_of
from .._rules.context_parallel import ContextParallel
from .._rules.setting import Values
from .._translation.argv_in import FlagReader
from .model import Entry, Remark, Site
from .remarks import remark_on
from .verdicts import Verdict, verdicts

# A switch whose translation takes its value from another option.
_SIZED_BY = {"enable_dp_attention": "dp_size", "enable_ep_moe": "tp_size"}
_UNSEEN = "options that cannot be seen here may bear on it"


class Judge:
    def __init__(self, release: Release, source: Release, passthrough: frozenset[str]) -> None:
        self.release, self.source, self.passthrough = release, source, passthrough

    def site(self, text: str, site: Site) -> Iterator[Remark]:
        release = site.view(self.release)
        source = release if self.source is self.release else self.source
        entries, remarks, complete = site.read(FlagReader(source, release))
        for remark in remarks:
            if remark.about not in self.passthrough:
                yield remark._replace(also_at=(site.start,))
        entries = [entry for entry in entries if entry.name not in self.passthrough]
        values = {entry.name: entry.value for entry in entries}
        found = verdicts(values, release, source, as_variables=False)
        # Without sight of every option, an omitted setting may well be stated elsewhere.
        found = [verdict for verdict in found if verdict.names or (complete and entries)]
        # An option that is misspelt or malformed is as good as unseen.
        unread = {name for v in found if v.kind in ("invalid", "unknown") for name in v.names}
        complete = complete and not unread and not any(remark.about for remark in remarks)
        seen = {name: value for name, value in values.items() if name not in unread}
        changed = {name for verdict in found for name in verdict.names}
        found += [
            Verdict((e.name,), {e.name: e.value}, "rewritten", True, "it is spelt another way here")
            for e in entries
            if e.stale and e.name not in changed
        ]
        for verdict in found:
            guessed = not complete and _assumes_defaults(verdict, seen)
            open_ended = guessed or (not complete and verdict.kind == "pinned")
            held = _UNSEEN if open_ended else _unstable(verdict, values, release, source)
            explained = _in_general(verdict) if guessed else self._explained(verdict, release)
            for remark in remark_on(text, explained, entries, held, release, site.start):
                yield remark._replace(replacement=None) if guessed else remark

    def _explained(self, verdict: Verdict, view: Release) -> Verdict:
        hidden = [name for name in verdict.names if name in self.release and name not in view]
        if verdict.kind != "unsupported" or not hidden:
            return verdict
        how = "as a flag" if hidden[0] in self.release.flags_of else "as a keyword"
        return verdict._replace(reason=f"{view} does not take {hidden[0]} here. Pass it {how}.")

    def variables(self, text: str, entries: list[Entry]) -> Iterator[Remark]:
        groups: dict[object, list[Entry]] = {}
        for entry in entries:
            if entry.name not in self.passthrough:
                groups.setdefault(setting_of(entry.name), []).append(entry)
        for group in groups.values():
            names = {entry.name for entry in group}
            # A name that is set twice is set in different branches, or overridden.
            parts = [group] if len(names) == len(group) else [[entry] for entry in group]
            held = "it is set several times, under several names" * (1 < len(names) < len(group))
            for part in parts:
                values = {entry.name: entry.value for entry in part}
                for verdict in verdicts(values, self.release, self.source, as_variables=True):
                    yield from remark_on(
                        text, verdict, part, held, self.release, part[0].span.start
                    )


def _assumes_defaults(verdict: Verdict, values: Values) -> bool:
    """Whether a translation took the options that it did not see to be at their defaults."""
    switches = [name for name in verdict.names if name in _SIZED_BY and values.get(name)]
    unsized = any(_SIZED_BY[name] not in values for name in switches)
    split = any(isinstance(setting_of(name), ContextParallel) for name in verdict.names)
    return (unsized or split) and verdict.kind in ("rewritten", "dropped")


def _in_general(verdict: Verdict) -> Verdict:
    return verdict._replace(reason=setting_of(verdict.names[0]).summary)


def _unstable(verdict: Verdict, values: Values, release: Release, source: Release) -> str:
    """A fix must not read as something else when the same check runs again."""
    if source is release or not verdict.exact:
        return ""
    fixed = {**{n: v for n, v in values.items() if n not in verdict.names}, **verdict.new}
    settings = {setting_of(name) for name in verdict.new}
    again = verdicts(fixed, release, source, as_variables=False)
    if any(setting_of(name) in settings for v in again for name in (*v.names, *v.new)):
        return f"{source} would give the new spelling another meaning"
    return ""
