"""The outcome of a run, for people and as JSON."""

from __future__ import annotations

import json
import math
from typing import NamedTuple

from .comparison import Result


class Report(NamedTuple):
    setup: dict[str, object]
    results: list[Result]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.results)

    def as_json(self) -> str:
        results = []
        for result in self.results:
            error = result.error if math.isfinite(result.error) else None
            results.append({**result._asdict(), "error": error, "ok": result.ok})
        return json.dumps(
            {"ok": self.ok, **self.setup, "results": results, "notes": self.notes}, indent=2
        )

    def as_text(self) -> str:
        lines = [f"{name}: {value}" for name, value in self.setup.items() if value is not None]
        lines += ["", f"{'':12}{'error':>9}{'tolerance':>11}"]
        for result in self.results:
            verdict = "ok" if result.ok else "MISMATCH"
            if result.closer_to is not None:
                verdict += f": these are the states of layer {result.closer_to}"
            lines.append(f"{result.name:12}{result.error:9.1e}{result.tolerance:11.0e}  {verdict}")
        lines += ["", *(f"note: {note}" for note in self.notes)]
        lines.append(
            "The target matches Transformers."
            if self.ok
            else "The target does NOT match Transformers. Do not train on it. "
            "Try another --attention-backend or release."
        )
        return "\n".join(lines)
