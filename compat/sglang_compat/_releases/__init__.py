"""What a release accepts: from the catalogue if it is named, by inspection if it is installed."""

from __future__ import annotations

from packaging.version import Version

from .catalogue.records import FlagRecord, RequestFieldRecord, implied_field, implied_flag, is_plain
from .named import catalogued, every_release, long_names, named_release, newest_release
from .release import Release

ReleaseLike = str | Version | Release


def get_release(version: ReleaseLike | None = None) -> Release:
    """The named release, or the installed one. Never imports SGLang."""
    if version is None:
        from .inspection.installed import installed_release  # the readers are slow to import

        return installed_release()
    return named_release(version)
