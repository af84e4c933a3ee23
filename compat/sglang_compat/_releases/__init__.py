"""What a release accepts: from the catalogue if it is named, by inspection if it is installed."""

from __future__ import annotations

from packaging.version import Version

from .catalogue.records import FlagRecord, RequestFieldRecord, implied_field, implied_flag, is_plain
from .named import catalogued, every_release, long_names, named_release, newest_release
from .release import Release

ReleaseLike = str | Version | Release


def get_release(version: ReleaseLike | None = None) -> Release:
    """Returns the named `Release`, or the installed one. It never imports SGLang.

    A named release comes from the built-in catalogue, which starts at 0.5.1. The pre, dev and
    local parts of a version are ignored. A version that was never published gets the rules of the
    release before it, or of the first in its series: `1.0` means 1.0.1. A version newer than the
    catalogue gets the newest rules, and one warning.

    The installed release's fields are read from `ServerArgs` if that is imported, otherwise from
    its source, and otherwise in a subprocess. The fields count more than the version number. So a
    fork's own options need no `passthrough`, and a build that reports a wrong version gets the
    rules of the release with the most similar fields.
    """
    if version is None:
        from .inspection.installed import installed_release  # the readers are slow to import

        return installed_release()
    return named_release(version)
