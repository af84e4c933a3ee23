"""SGLang's environment variables in `.env` files, and in the forms that other files share."""

from __future__ import annotations

import re

from ..._options.rules import is_sglang_variable
from ..branches import Branch
from ..facts import EXPANDED, Syntax, Unknown, Variable
from ..snippets import Place, Snippet
from .collector import Collector

_IN_JSON = re.compile(r"""["']([A-Z][A-Z0-9_]*)["']\s{0,8}:\s{0,8}("[^"\n]*"|'[^'\n]*'|[\w$]+)""")
_TEMPLATE = re.compile(r"\$[\w{(]|\{\{")
_ASSIGNMENT = re.compile(
    r"""(?:^|(?<=\r))[ \t]*((?:export[ \t]+)?(\w+)[ \t]*=[ \t]*)"""
    r"""("(?:[^"\\]|\\.)*"|'[^']*'|[^\r\n]*)""",
    re.MULTILINE,
)
_COMMENT = re.compile(r"[ \t]#")


def variable(name: Place, at: Place, value: str | None, branch: Branch) -> Variable:
    """`value` is None if it is unknown, and `at` is its place."""
    known = value if value is not None and EXPANDED not in value else Unknown(at.file_text)
    return Variable(name.text, known, name, name, at.without_quotes(), Syntax("variable"), branch)


def removable(found: Variable, removal: Place | None) -> Variable:
    """`removal` is what to delete in order to delete it."""
    return found._replace(place=removal, syntax=Syntax("variable", "space")) if removal else found


def unless_templated(text: str) -> str | None:
    return None if _TEMPLATE.search(text) else text


def variables_in(text: Snippet, branch: Branch, form: re.Pattern[str] = _IN_JSON) -> list[Variable]:
    """By default, as in the `env_vars` of `ray job submit --runtime-env-json`."""
    matches = (match for match in form.finditer(text.text) if is_sglang_variable(match[1]))
    places = ((text.place(*match.span(1)), text.place(*match.span(2))) for match in matches)
    return [
        variable(name, value, unless_templated(value.without_quotes().text), branch)
        for name, value in places
    ]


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
        found = variable(snippet.place(*match.span(2)), place, value, ())
        collector.facts.append(removable(found, snippet.place(match.start(1), place.end)))
