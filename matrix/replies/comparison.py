"""What still differs between two releases' replies, once they are translated."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from sglang_compat import CompatError
from sglang_compat._client.translation.replies import Replies as Translation
from sglang_compat._client.translation.replies import Vocabulary
from sglang_compat._client.translation.requests import Translator
from sglang_compat._client.translation.streams import Reshaper, only_new
from sglang_compat._releases import Release, get_release
from sglang_compat._releases import fields as table

from .cases import CASES, END, Words, options_on
from .recording import ABSENT, TIMES, Replies, agree, flat
from .untranslated import UNTRANSLATED


class Difference(NamedTuple):
    path: str
    expected: Any
    got: Any

    def __str__(self) -> str:
        return f"{self.path}: {self.expected!r} -> {self.got!r}"


def translated(replies: Replies, release: Release, source: Release) -> Replies:
    """As the layer gives them to a program for `source`, without the cases that it refuses."""
    option, result = options_on(release).get, copy.deepcopy(replies)
    Translation.add_names(result[TIMES]["meta_info"])
    for name, (body, route) in CASES.items():
        if not _has_same_meaning(body, release, source):
            del result[name]
        elif route == table.GENERATE and "error" not in result[name]:
            translation = Translation(release, source, body, Vocabulary(Words(), [END]))
            reshaper = Reshaper(only_new(release, option), only_new(source, option))
            answers = result[name] if isinstance(result[name], list) else [result[name]]
            for index, answer in enumerate(answers):
                translation.translate(answer, 0 if body.get("stream") else index)
                if body.get("stream"):
                    reshaper.reshape(answer)
    return result


def _has_same_meaning(body: dict[str, Any], release: Release, source: Release) -> bool:
    """The lag of a penalty is refused in one direction, and only warned about in the other."""
    for one, other in ((release, source), (source, release)):
        try:
            Translator(one, other, options_on(one).get).check(body)
        except CompatError:
            return False
    return True


def differences(expected: Replies, got: Replies) -> Iterator[Difference]:
    """For the cases that both have."""
    cases = expected.keys() & got.keys()
    old, new = (flat({name: side[name] for name in cases}) for side in (expected, got))
    for path in sorted(old.keys() | new.keys()):
        before, after = old.get(path, ABSENT), new.get(path, ABSENT)
        is_time = path.startswith(TIMES) and ABSENT not in (before, after)
        if not is_time and not agree(before, after):
            yield Difference(path, before, after)


def unexplained(source: str, expected: Replies, release: str, got: Replies) -> list[Difference]:
    """`expected` is from the stock release `source`. `got` is translated for it already."""
    one, other = get_release(source), get_release(release)
    rows = [row for row in UNTRANSLATED if row.lies_between(one, other)]
    found = differences(translated(expected, one, one), got)
    return [each for each in found if not any(row.covers(each.path) for row in rows)]


def compare(recorded: dict[str, Replies], source: str, release: str) -> list[Difference]:
    """What a program for `source` would meet on `release`, and nothing explains."""
    got = translated(recorded[release], get_release(release), get_release(source))
    return unexplained(source, recorded[source], release, got)
