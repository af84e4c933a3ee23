"""The tables of docs/reference/requests.md."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sglang_compat._releases import catalogue, routes
from sglang_compat._releases import fields as table
from sglang_compat._releases.changes import DatedChange
from sglang_compat._releases.named import every_release

from .untranslated import NOT_MEASURED, UNTRANSLATED


def tables() -> str:
    faults = (*table.IGNORED_FIELDS, *table.LAGGING_FIELDS)
    keys = (
        ", ".join(f"`{key.name}` ({_releases(key.sent)})" for key in row)
        for row in table.RENAMED_KEYS
    )
    parts = (
        _table("Request fields", "Names of one field (releases) | Values", _fields()),
        _table(
            "Faulty fields",
            "Field | Releases | Fault",
            (f"`{row.name}` | {_releases(row.fault)} | {row.fault.what}" for row in faults),
        ),
        _table("Reply keys", "Names of one key (stock releases that send each)", keys),
        _table(
            "Shapes of replies",
            "Releases | What a stock release does",
            (f"{_releases(change)} | {change.what}" for change in table.REPLY_CHANGES),
        ),
        _table("Not translated", "Changed in | Difference | Reason", _untranslated()),
    )
    return "\n\n".join(parts)


def _fields() -> Iterator[str]:
    for row in table.RENAMED_FIELDS:
        having = {name: routes.releases_with_field(row.routes[0], name) for name in row.names}
        names = (f"`{name}` ({catalogue.spans(releases)})" for name, releases in having.items())
        yield f"{', '.join(names)} | {row.note}"


def _untranslated() -> Iterator[str]:
    for row in UNTRANSLATED:
        if row.reason != NOT_MEASURED:
            yield f"{', '.join(row.dates)} | {row.what} | {row.reason}"
    keys = ", ".join(row.what for row in UNTRANSLATED if row.reason == NOT_MEASURED)
    yield f"Several | Only some releases send {keys} | The others do not measure them"


def _releases(change: DatedChange) -> str:
    return catalogue.spans(release.basis for release in every_release() if release.has(change))


def _table(title: str, head: str, rows: Iterable[str]) -> str:
    rule = "---|" * (head.count("|") + 1)
    return "\n".join((f"## {title}", "", f"| {head} |", f"|{rule}", *(f"| {r} |" for r in rows)))
