"""The image format that a model expects, and whether it can take images as loaded."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._runtime.resolution import lookup_in
from ..parallel import split_of_runner

_QWEN_MODEL_TYPES = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")
_CHANNELS = 3


class Vision(NamedTuple):
    image_token: int
    start_token: int
    merge: int  # one token covers merge x merge patches
    patch_values: int  # the width of one row of pixel_values
    problem: str = ""  # why this target cannot take images, if it cannot


def vision_of(runner: Any) -> Vision | None:
    config = runner.model_config.hf_config
    if config.model_type not in _QWEN_MODEL_TYPES:
        return None
    tower = config.vision_config
    return Vision(
        image_token=config.image_token_id,
        start_token=config.vision_start_token_id,
        merge=tower.spatial_merge_size,
        patch_values=_CHANNELS * tower.temporal_patch_size * tower.patch_size**2,
        problem=_why_no_images(runner),
    )


def _why_no_images(runner: Any) -> str:
    tower = getattr(runner.model, "visual", None)
    if tower is None:
        return "This model was loaded without its vision tower. To give images, load all of it."
    split = split_of_runner(runner)
    if split.attention_groups == 1:
        return ""
    ranks_share_images = lookup_in(runner.server_args)("mm_enable_dp_encoder")
    if ranks_share_images or _shard_count(tower) > split.attention_size:
        return (
            "This model's vision tower may need all ranks to work on the same images, but with DP "
            "attention each group has its own. To give images, turn off DP attention."
        )
    return ""


def _shard_count(tower: Any) -> int:
    """Over how many ranks the tower's weights are split."""
    row_parallel = [module for module in tower.modules() if hasattr(module, "reduce_results")]
    counts = [module.input_size // module.input_size_per_partition for module in row_parallel]
    return max(counts, default=1)
