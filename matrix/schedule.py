"""Which tox environments run, and in which order."""

from __future__ import annotations

from sglang_compat._releases import catalogue

# With the newest, these run the most tests, and have a column in the table of model families.
_MAIN_RELEASES = ("0.5.9", "0.5.14")
# With the newest, these have every form of the families' capture hooks.
FAMILY_RELEASES = ("0.5.9", "0.5.14", "0.5.19", "0.5.21")
# With the newest, `make test` runs these: each side of the changes that broke the most trainers.
_QUICK_RELEASES = ("0.5.4", "0.5.4.post1", "0.5.9", "0.5.10", "0.5.14")
# With the newest, `make test` serves drafts on this one, which needs the most repairs.
_QUICK_DRAFTS = "drafts-0.5.9"
WITHOUT_SGLANG = ("lint", "py310", "py311", "py312", "py313", "lowest")


def main_releases() -> list[str]:
    return [*_MAIN_RELEASES, catalogue.versions()[-1]]


def quick_environments() -> list[str]:
    newest = catalogue.versions()[-1]
    in_process = [f"sglang-{version}" for version in _QUICK_RELEASES]
    return [*environments_of(newest), *in_process, _QUICK_DRAFTS, "exhaustive", "project"]


def release_environments() -> list[str]:
    """The slowest releases come first, so that no core is left idle at the end.

    The environments of a release are neighbours, so an interrupted run leaves whole releases.
    """
    others = [version for version in catalogue.versions() if version not in main_releases()]
    versions = [*reversed(main_releases()), *reversed(others)]
    return [name for version in versions for name in environments_of(version)]


def environments_of(version: str) -> list[str]:
    suites = ["sglang", "servers", "fixes", "drafts"]
    if version in FAMILY_RELEASES or version in main_releases():
        suites.append("families")
    return [f"{suite}-{version}" for suite in suites]
