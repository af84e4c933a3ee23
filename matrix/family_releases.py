"""The releases on which tests/families runs, besides the newest."""

FAMILY_RELEASES: tuple[str, ...] = ("0.5.9", "0.5.14")
