"""What changed meaning between releases."""

from __future__ import annotations

from functools import lru_cache

from . import (
    attention,
    formats,
    graph_config,
    merged_variables,
    options,
    redefined,
    scheduling,
    variables,
)
from .context_parallel import ContextParallel
from .data_parallel import DataParallel
from .experts import ExpertParallel, ExpertReport
from .kept import KEPT_VARIABLES, kept_by_environment
from .options import FLAGS_WITHOUT_OPTION
from .prefill_obstacles import OBSTACLES
from .setting import (
    NOTHING,
    Context,
    Lookup,
    RefusedError,
    Setting,
    Values,
    ValueSetting,
    equivalent_on,
    is_variable,
)
from .single_value import SingleValue
from .spellings import Switch
from .text import declared_type
from .variables import OUTPUT_ONLY

SETTINGS: tuple[Setting, ...] = (
    *graph_config.SETTINGS,
    DataParallel(),
    ContextParallel(),
    ExpertParallel(),
    ExpertReport(),
    *scheduling.SETTINGS,
    *attention.SETTINGS,
    *formats.SETTINGS,
    *redefined.SETTINGS,
    *options.SETTINGS,
    *merged_variables.SETTINGS,
    *variables.SETTINGS,
)
RULES: dict[str, Setting] = {name: setting for setting in SETTINGS for name in setting.names}


def is_sglang_variable(name: str) -> bool:
    return is_variable(name) and (name.startswith(("SGLANG_", "SGL_")) or name in RULES)


def setting_of(name: str) -> Setting:
    """The rule for an option or variable, or the plain setting of one that needs none."""
    if name in RULES:
        return RULES[name]
    return _plain(name.replace("SGL_", "SGLANG_", 1) if name.startswith("SGL_") else name)


@lru_cache(maxsize=4096)
def _plain(name: str) -> Setting:
    return variables.Unruled(name) if is_variable(name) else SingleValue(name)
