"""What a file is checked against."""

from __future__ import annotations

from typing import NamedTuple

from ..._releases import Release
from ..project import Project


class Target(NamedTuple):
    release: Release
    source: Release  # the release that the files were written for; by default, `release`
    passthrough: frozenset[str]
    project: Project

    def translates(self, prefix: str) -> bool:
        """Whether the project's flags with this prefix go through `add_arguments`."""
        return prefix.replace("_", "-") in self.project.declared.translated_prefixes
