"""What a model's images must look like."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._runtime.resolution import lookup_in
from ..parallel import split_of_runner

_QWEN = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")
_CHANNELS = 3


class Vision(NamedTuple):
    image_token: int
    start_token: int
    merge: int  # a token stands for a square with this many patches on a side
    patch_values: int
    problem: str = ""  # why this target cannot take images after all


def vision_of(runner: Any) -> Vision | None:
    config = runner.model_config.hf_config
    if config.model_type not in _QWEN:
        return None
    tower = config.vision_config
    return Vision(
        config.image_token_id,
        config.vision_start_token_id,
        tower.spatial_merge_size,
        _CHANNELS * tower.temporal_patch_size * tower.patch_size**2,
        _problem(runner),
    )


def _problem(runner: Any) -> str:
    tower, split = getattr(runner.model, "visual", None), split_of_runner(runner)
    if tower is None:
        return "This model was loaded without its vision tower. Load it whole to give images."
    if split.attention_groups == 1:
        return ""
    sharded = (module for module in tower.modules() if hasattr(module, "reduce_results"))
    parts = [module.input_size // module.input_size_per_partition for module in sharded]
    shares_images = lookup_in(runner.server_args)("mm_enable_dp_encoder")
    if shares_images or max(parts, default=1) > split.attention_size:
        return (
            "This model's vision tower may need every rank, and attention groups run different "
            "images. To give images, turn off DP attention."
        )
    return ""
