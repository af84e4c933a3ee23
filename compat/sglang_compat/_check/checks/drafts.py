"""Configs of drafts that a stock release would not serve as they were trained."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.errors import CompatError
from ..._base.files import json_value
from ..facts import DraftConfig
from ..findings import Diagnostic, not_checked
from ..project import Target
from ..registry import check


@check("draft-config", on=DraftConfig)
def check_draft_config(config: DraftConfig, target: Target) -> Iterator[Diagnostic]:
    """Only warnings, since the trainer may change the config when it exports the draft."""
    from ..._draft.check import problems_of  # slow to import
    from ..._draft.reading import read_draft

    try:
        problems = problems_of(read_draft(json_value(config.text)), None, target.release)
    except CompatError:
        yield not_checked(0, "draft config(s) that `sglang-compat draft check` refuses")
        return
    for problem in problems:
        position = max(config.text.find(f'"{problem.names[0]}"'), 0)
        yield Diagnostic(position, "warning", "draft", problem.message)
