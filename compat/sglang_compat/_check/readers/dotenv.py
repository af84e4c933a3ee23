"""Variables in `.env` files."""

from __future__ import annotations

import re

from ..._options.rules import is_sglang_variable
from ..facts import Variable
from ..snippets import Snippet
from .collector import Collector
from .variables import variable

_ASSIGNMENT = re.compile(
    r"""(?:^|(?<=\r))[ \t]*((?:export[ \t]+)?(\w+)[ \t]*=[ \t]*)"""
    r"""("(?:[^"\\]|\\.)*"|'[^']*'|[^\r\n]*)""",
    re.MULTILINE,
)
_COMMENT = re.compile(r"[ \t]#")


def read_dotenv(collector: Collector, snippet: Snippet) -> None:
    for match in _ASSIGNMENT.finditer(snippet.text):
        if not is_sglang_variable(match[2]):
            continue
        written = match[3]
        if written[:1] not in ("'", '"'):
            written = _COMMENT.split(written, maxsplit=1)[0].rstrip(" \t")
        place = snippet.place(match.start(3), match.start(3) + len(written))
        is_expanded = "$" in written and written[0] != "'"
        value = None if is_expanded else place.without_quotes().text
        line = snippet.place(match.start(1), place.end)
        item = variable(snippet.place(*match.span(2)), place, value, (), removal=line)
        collector.variables.append(Variable(item))
