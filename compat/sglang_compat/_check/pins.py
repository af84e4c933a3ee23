"""The releases of SGLang that requirements, lock files, images and git URLs ask for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from .._releases import catalogue

_NAME = r"""(?<![\w-])sglang(?: ?\[[\w, -]*\]["']?)?"""
_VERSION = r"(\d+\.\d+\.\d+(?:\.post\d+)?)"
_CLAUSE = r"(?:[=!]=\s*(?:\d+\.)+\*|(?:[=!~<>]=|===|[<>])\s*v?\d+(?:\.\d+)+(?:\.post\d+)?|<\d\b)"
_RANGE = rf"{_CLAUSE}(?: ?, ?{_CLAUSE})*"
_POETRY = r"[~^]?\d+\.\d+\.\d+(?:\.post\d+)?"
_OTHER_KEYS = r"""["']?\s*\n(?:[ \t]+\w+: +\S.*\n){0,4}?[ \t]+"""
_REPOSITORY = r"/sglang(?:\.git)?(?![\w/-])"
_VALUE = rf""" ?(?:[:?]?=|:-|:| ) ?["']?v?{_VERSION}"""
_FORMS = (
    rf"""{_NAME}(?: ?\(?| ?= ?["'])({_RANGE})""",  # a requirement
    rf"{_NAME}(?:\.git)?(?::|@|@release/|/archive/(?:refs/tags/)?)v{_VERSION}",  # an image, or git
    rf"{_NAME}-{_VERSION}[\w.+-]{{0,80}}\.whl",
    rf"{_REPOSITORY}(@[\da-f]{{7,40}})\b",  # a commit
    rf"""{_NAME}(?:=| ?= ?["'])({_POETRY})""",  # Conda and Poetry
    rf'{_NAME}"?(?:\s+| ?[=:] ?\{{[^{{}}]*?)version"? ?[=:] ?"({_RANGE}|{_POETRY})',  # locks
    rf"""/sglang{_OTHER_KEYS}(?:new)?tag: ["']?v{_VERSION}""",  # Helm and Kustomize
    rf"""\btag: ["']?v{_VERSION}\S*{_OTHER_KEYS}repository: \S*/sglang(?![\w/-])""",
    rf"(?:-b|--branch)[ =]v{_VERSION}(?:[^\n;&]|\\\n){{0,200}}{_REPOSITORY}",  # git
    rf'{_REPOSITORY}(?:[^\n;&]{{0,80}}?(?:-b |--branch[ =]|(?:tag|rev|branch) = ")'
    rf"|[\s&;\\]+cd \S+[\s&;\\]+(?:git fetch[\w -]*[\n&;][\s&\\]*)?git checkout )v{_VERSION}",
    rf"\bSGL(?:ANG)?_(?:IMAGE_|GIT_)?(?:VERSION|VER|TAG|REF|BRANCH|COMMIT){_VALUE}",
)
_PIN = re.compile("|".join(_FORMS), re.IGNORECASE)
_PIN_IN_A_VARIABLE = re.compile(rf"{_NAME}(?:\.git)?(?:[:@]v?|==)\$[{{(]?(\w+)")
# The search for every form is slow, and most files have neither of these.
_SIGNS = (re.compile(r"\.\d+\.[\d*]"), re.compile(r"sglang.{0,80}(?:[<>~=]=? ?\d|@)"))
_COMMENT = re.compile(r"(?m)^.*# *sglang-compat: *ignore\[pin\].*|(?:^|(?<=\s))#.*")


class Pin(NamedTuple):
    specifier: str  # such as `==0.5.9`, or `@5c8365a` for a commit
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.specifier.removeprefix('==')} in {self.file}:{self.line}"

    def allows(self, version: str) -> bool:
        return self.specifier[0] != "@" and version in SpecifierSet(self.specifier)

    @property
    def version(self) -> str:
        """A range stands for the newest release in it. Empty if nothing bounds it from above."""
        if exact := re.fullmatch(r"==([\w.]+)", self.specifier):
            return exact[1]
        allowed = list(filter(self.allows, catalogue.versions()))
        return allowed[-1] if allowed and allowed[-1] != catalogue.versions()[-1] else ""


def pins_in(text: str, file: str = "") -> Iterator[Pin]:
    if not any(sign.search(text) for sign in _SIGNS):
        return
    text = _COMMENT.sub("", re.sub(r"\r\n?", "\n", text))
    matches = list(_PIN.finditer(text))
    if names := set(_PIN_IN_A_VARIABLE.findall(text)):
        matches += (each for each in re.finditer(rf"\b(\w+){_VALUE}", text) if each[1] in names)
    # A lock file also lists what other packages' extras would require.
    matches = [each for each in matches if not file.endswith(".lock") or "version" in each[0]]
    ends = {match[match.lastindex or 0]: match.end() for match in reversed(matches)}
    for written, end in ends.items():
        specifier = re.sub(r"[\sv]|(?<===)=", "", re.sub(r"^[~^](?=\d)", "~=", written))
        yield Pin("==" * written[0].isdigit() + specifier, file, text.count("\n", 0, end) + 1)


def deciding(pins: Sequence[Pin]) -> list[Pin]:
    """One for each release that is pinned, newest first. A range that others meet is left out."""
    pins = list({pin.specifier: pin for pin in reversed(pins)}.values())
    exact = [pin for pin in pins if pin.specifier == f"=={pin.version}"]
    unmet = [p for p in pins if p not in exact and not any(p.allows(e.version) for e in exact)]
    by_version = {pin.version: pin for pin in reversed([*exact, *unmet]) if pin.version}
    return sorted(by_version.values(), key=lambda pin: catalogue.parse_version(pin.version))[::-1]
