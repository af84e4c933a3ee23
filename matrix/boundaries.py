"""The releases that the matrix runs: the ends, and both sides of every boundary."""

from __future__ import annotations

import json
import re
from itertools import pairwise

from sglang_compat._releases import catalogue
from sglang_compat._releases.named import every_release
from sglang_compat._rules import RULES
from sglang_compat._rules.setting import is_variable
from sglang_compat._target.options import FIRST_RELEASE

from .paths import CATALOGUE, MATRIX

# `make test` runs these: each side of the changes that broke the most trainers, and the newest.
QUICK = ("0.5.4", "0.5.4.post1", "0.5.9", "0.5.10", "0.5.14")
# tests/families has cases for these, and for the newest.
FAMILIES = ("0.5.9", "0.5.14")


def quick_releases() -> list[str]:
    return [*QUICK, catalogue.versions()[-1]]


def rule_boundaries() -> set[str]:
    """Releases at which a name or value with a rule comes or goes, or that a rule names."""
    releases, found = every_release(), set()
    for before, after in pairwise(releases):
        for name in RULES:
            old, new = (r.reads(name) if is_variable(name) else name in r for r in (before, after))
            lost = before.choices.get(name, frozenset()) - after.choices.get(name, frozenset())
            if old != new or lost:
                found.add(after.basis)
    for source in (CATALOGUE.parents[2] / "_rules").glob("*.py"):
        found.update(re.findall(r'"(\d+\.\d+\.\d+(?:\.post\d+)?)"', source.read_text()))
    return found


def seam_boundaries() -> set[str]:
    timelines = json.loads((MATRIX / "seams.json").read_text()).values()
    changes = {version for timeline in timelines for version in timeline}
    supported = catalogue.versions()[catalogue.positions()[FIRST_RELEASE] :]
    return {FIRST_RELEASE, *changes.intersection(supported)}


def matrix_releases() -> list[str]:
    versions = catalogue.versions()
    boundaries = rule_boundaries() | seam_boundaries()
    chosen = {versions[0], *quick_releases()}
    for before, after in pairwise(versions):
        if after in boundaries:
            chosen.update((before, after))
    return [version for version in versions if version in chosen]
