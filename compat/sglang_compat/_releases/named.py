"""Releases by version number, from the catalogue."""

from __future__ import annotations

from functools import cache, lru_cache

from packaging.version import InvalidVersion, Version

from .._base.errors import CompatError, refusal, warn_once
from . import catalogue
from .catalogue.records import implied_field
from .release import Release


def normalise(text: str) -> Version:
    """Drops the pre, dev and local parts and keeps the post number. Raises `InvalidVersion`."""
    version = Version(text)
    post = "" if version.post is None else f".post{version.post}"
    return Version(version.base_version + post)


def too_old(version: Version) -> CompatError:
    floor = catalogue.versions()[0]
    message = f"SGLang {version} is older than {floor}, the first supported release. Upgrade it."
    return refusal("unsupported", "release", message)


def warn_if_uncatalogued(release: Release) -> None:
    basis = catalogue.parse_version(release.basis)
    if release.version is basis or release.version == basis:
        return
    if release.basis == catalogue.versions()[-1] and release.version > basis:
        warn_once(
            f"{release} is newer than {basis}, the newest release that sglang-compat knows. The "
            f"rules for {basis} are used, and some may be out of date. Check the version, or "
            "upgrade sglang-compat."
        )
    elif release.version.release != basis.release:
        warn_once(f"{release} is not a published release, so the rules for {basis} are used.")


def named_release(version: object, argument: str = "release") -> Release:
    """`written_for` may be older than the catalogue, and then means its first release."""
    if isinstance(version, Release):
        return version
    if not isinstance(version, (str, Version)):
        kind = type(version).__name__
        raise refusal("invalid", argument, f"{argument} must be a str like '0.5.9', not {kind}.")
    release = _from_text(str(version), argument)
    if catalogue.at_or_before(release.version) is not None:
        warn_if_uncatalogued(release)
    return release


@lru_cache(maxsize=256)
def _from_text(text: str, argument: str) -> Release:
    try:
        version = normalise(text)
    except InvalidVersion:
        message = f"{argument}={text!r} is not a version. Give one like '0.5.9'."
        raise refusal("invalid", argument, message) from None
    basis = catalogue.at_or_before(version)
    if basis is None and argument == "release":
        raise too_old(version)
    basis = _in_its_series(version, basis or catalogue.versions()[0])
    published = catalogued(basis)
    return published if version == published.version else Release(version, basis)


def _in_its_series(version: Version, before: str) -> str:
    """`1.0` is nearer to the first release of 1.0 than to the last one of 0.5."""
    series = (version.major, version.minor)
    later = catalogue.versions()[catalogue.versions().index(before) :]
    in_series = (text for text in later if catalogue.parse_version(text).release[:2] == series)
    return next(in_series, before)


@cache
def catalogued(version: str) -> Release:
    return Release(catalogue.parse_version(version), version)


def every_release() -> list[Release]:
    return [catalogued(version) for version in catalogue.versions()]


def newest_release() -> Release:
    return catalogued(catalogue.versions()[-1])


@cache
def long_names() -> dict[str, str]:
    """Such as `tensor_parallel_size` for `tp_size`. Older parsers stored the value under these."""
    flags = (flag for flag in catalogue.table("flags") if flag.endswith("-parallel-size"))
    records = ((flag, record) for flag in flags for record in catalogue.history("flags", flag))
    return {implied_field(flag): record["field"] for flag, record in records if "field" in record}
