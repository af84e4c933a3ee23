"""The image format that a model expects, and whether it can take images as loaded."""

from __future__ import annotations

from torch.nn import Module

from ..._runtime.resolution import lookup_in
from ..inputs import Vision
from ..parallel import split_of_runner
from ..protocols import Runner
from .configs import expose_rotary

_QWEN_MODEL_TYPES = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")
_CHANNELS = 3


def vision_of(runner: Runner) -> Vision | None:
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


def _why_no_images(runner: Runner) -> str:
    tower = getattr(runner.model, "visual", None)
    if tower is None:
        return "This model was loaded without its vision tower. To give images, load all of it."
    if problem := _wrong_image_positions(runner):
        return problem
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


def _wrong_image_positions(runner: Runner) -> str:
    """Transformers fixes how rope is divided between time, height and width by the model's type.

    SGLang takes that from the config alone, and resizes sections that do not fit the head. Text is
    not affected, because its three positions are equal.
    """
    rope = expose_rotary(runner.model_config.hf_text_config)
    built = [module for module in runner.model.modules() if getattr(module, "mrope_section", None)]
    sections = list(rope.get("mrope_section") or ())
    is_interleaved = runner.model_config.hf_config.model_type.startswith("qwen3")
    if not built or any(list(module.mrope_section) != sections for module in built):
        needed = "an mrope_section that adds up to half of a head's rotary dimensions"
    elif any(bool(getattr(m, "mrope_interleaved", False)) != is_interleaved for m in built):
        needed = f'"mrope_interleaved": {str(is_interleaved).lower()}'
    else:
        return ""
    return (
        "SGLang would encode the positions of this model's image tokens wrongly. To give images, "
        f"put {needed} into the rope settings in its config.json."
    )


def _shard_count(tower: Module) -> int:
    """Over how many ranks the tower's weights are split."""
    row_parallel = [module for module in tower.modules() if hasattr(module, "reduce_results")]
    counts = [module.input_size // module.input_size_per_partition for module in row_parallel]
    return max(counts, default=1)
