"""Where the matrix keeps things."""

from __future__ import annotations

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MATRIX = ROOT / "matrix"
REQUIREMENTS = MATRIX / "requirements"
REPORTS = ROOT / ".tox" / "reports"
PACKAGE = ROOT / "compat" / "sglang_compat"
CATALOGUE = PACKAGE / "_releases" / "catalogue" / "data"
CACHE = Path(os.environ.get("SGLANG_COMPAT_CACHE", ROOT / ".cache")).resolve()
