"""Words for a name that nothing has, with the name that was probably meant."""

from __future__ import annotations

from collections.abc import Iterable

from .errors import Problem

_LONG_NAME = 8  # from this length, a name with two typos is still recognisable


def nearest(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that `name` is probably a typo of."""
    import difflib  # needed only on the way to an error

    name = name[:100]
    allowed = 1 if len(name.lstrip("-/")) < _LONG_NAME else 2
    as_long = sorted(other for other in names if abs(len(other) - len(name)) <= allowed)
    similar = difflib.get_close_matches(name, as_long, n=5)
    typos = {candidate: _count_typos(name, candidate) for candidate in similar}
    likely = [candidate for candidate in similar if typos[candidate] <= allowed]
    return min(likely, key=lambda candidate: typos[candidate], default=None)


def _count_typos(typed: str, wanted: str) -> int:
    """The fewest characters to add, remove, replace, or swap with the next one."""
    rows = [list(range(len(wanted) + 1))]
    for i, character in enumerate(typed):
        above, row = rows[i], [i + 1]
        for j, expected in enumerate(wanted):
            costs = [above[j + 1] + 1, row[j] + 1, above[j] + (character != expected)]
            if i and j and character == wanted[j - 1] and expected == typed[i - 1]:
                costs.append(rows[i - 1][j - 1] + 1)
            row.append(min(costs))
        rows.append(row)
    return rows[-1][-1]


def did_you_mean(suggestion: str | None) -> str:
    """A sentence to append to a message, or nothing."""
    return f" Did you mean {suggestion}?" if suggestion else ""


def in_no_release(noun: str, name: str, suggestion: str | None, remedy: str = "") -> Problem:
    # The value is never shown: a misspelt name may hold a secret.
    message = f"No SGLang release has the {noun} {name}.{did_you_mean(suggestion)} {remedy}"
    return Problem("unknown", (name,), message.rstrip())
