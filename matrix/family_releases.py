"""The releases on which tests/families runs, besides the newest.

Together they have every form of the families' capture hooks: see docs/model-families.md.
"""

FAMILY_RELEASES: tuple[str, ...] = ("0.5.9", "0.5.14", "0.5.19", "0.5.21")
