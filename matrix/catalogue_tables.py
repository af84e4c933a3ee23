"""The shape in which the generators hold one release."""

from typing import Any

# The name of a table, a key in it, and its record. The records of the shipped tables are described
# in `_releases/catalogue/records.py`; the others, where they are read from a wheel.
Tables = dict[str, dict[str, Any]]
