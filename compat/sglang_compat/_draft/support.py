"""What a release cannot do for a draft, whatever its config says and whoever starts it."""

from __future__ import annotations

from collections.abc import Iterator

from .._base.errors import Problem
from .._releases import Release, catalogue, drafts, every_release
from . import rope
from .formats import is_speculators, layer_types, setting
from .mends import serving_ids
from .reading import Draft, TargetFacts

Obstacle = tuple[str, str]  # the key at fault, and what the release does
NAMES = {"eagle3": "EAGLE3", "dflash": "DFlash", "dspark": "DSpark"}
# A key that some release reads and this one does not is an obstacle, unless it is listed here:
# it is judged on its own, describes the draft's sizes, or has no effect on the usual models.
_JUDGED_ELSEWHERE = frozenset(
    {
        *("architectures", "vocab_size", "num_hidden_layers", "quantization_config"),
        *("rope_theta", "rope_scaling", "rope_parameters"),
        *("eagle_config", "eagle_aux_hidden_state_layer_ids", "num_aux_hidden_states"),
        *("layer_types", "sliding_window", "is_causal", "sample_from_anchor"),
        *("has_embed_tokens", "has_lm_head", "gating", "full_attention_type", "mtp_config"),
        *("kv_lora_rank", "q_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"),
        *("use_swa", "swa_window_size", "dspark_config"),
    }
)
_NEUTRAL = {
    "output_multiplier": (1,),
    "partial_rotary_factor": (1,),
    "projector_type": ("dflash", "dspark"),
    "attention_mode": ("gqa", "mha"),
    "conditional_head": ("gru",),
    "context_kv": ("shared",),
    "layer_fusion_tap_norm": ("none",),
}


def problems(draft: Draft, target: TargetFacts | None, release: Release) -> list[Problem]:
    obstacles = list(_obstacles(draft, target, release))
    if not obstacles:
        return []
    able = [other.basis for other in every_release() if not any(_obstacles(draft, target, other))]
    remedy = (
        f"These releases can serve it: {catalogue.spans(able)}."
        if able
        else "No release can serve this draft as it was trained."
    )
    return [
        Problem("unsupported", (key,), f"{release} {what}. {remedy}") for key, what in obstacles
    ]


def _obstacles(draft: Draft, target: TargetFacts | None, release: Release) -> Iterator[Obstacle]:
    algorithm = draft.algorithm
    if not drafts.has(release, "algorithms", algorithm):
        yield "speculative_algorithm", f"has no {NAMES[algorithm]}"
        return
    if not drafts.has(release, f"{algorithm} drafts", draft.architecture):
        yield "architectures", f"has no {draft.architecture}"
    elif draft.is_usual:
        if ignored := _ignored_keys(draft, release):
            yield ignored[0], f"ignores the draft's {', '.join(ignored)}"
        yield from (_of_eagle3 if algorithm == "eagle3" else _of_block_draft)(draft, release)
        yield from _of_rope(draft, release)
    if target is not None and draft.takes_states:
        yield from _of_target(draft, target, release)


def _ignored_keys(draft: Draft, release: Release) -> list[str]:
    readers = ("dflash", "dspark") if draft.algorithm == "dspark" else (draft.algorithm,)
    sections = [f"{reader} keys" for reader in readers]
    known = {key for section in sections for key in drafts.table()[section]} - _JUDGED_ELSEWHERE
    values = {key: setting(draft.config, key) for key in sorted(known)}
    in_use = (key for key, value in values.items() if value and value not in _NEUTRAL.get(key, ()))
    return [key for key in in_use if not any(drafts.has(release, s, key) for s in sections)]


def _of_eagle3(draft: Draft, release: Release) -> Iterator[Obstacle]:
    config, count = draft.config, draft.captured_count
    if not release.has(drafts.EAGLE3_HAS_ANY_SIZE):
        if config["num_hidden_layers"] != 1:
            yield "num_hidden_layers", "serves only EAGLE3 drafts of one layer"
        if count != 3 and draft.takes_states:
            yield "eagle_config", f"gives a draft three of the target's layers, and not {count}"
    elif count == 1 and draft.takes_states and _has_targets_width(draft):
        yield "eagle_config", "skips fc for a draft that takes one of the target's layers"
    if config["draft_vocab_size"] is None and not release.has(drafts.EAGLE3_SHARES_THE_HEAD):
        yield "draft_vocab_size", "cannot give a draft the target's head"
    if config.get("hidden_act", "silu") != "silu":
        yield "hidden_act", f"has only silu for an EAGLE3 draft, and not {config['hidden_act']}"
    if config.get("norm_before_residual"):
        yield "norm_before_residual", "ignores the draft's norm_before_residual"
    if config.get("embed_requires_grad") and _has_targets_width(draft):
        yield "embed_requires_grad", "replaces the draft's trained embeddings by the target's"
    if is_speculators(config) and "sliding_attention" in layer_types(config):
        yield "layer_types", "ignores the sliding layers of an EAGLE3 draft"


def _of_rope(draft: Draft, release: Release) -> Iterator[Obstacle]:
    if rope.is_untruncated(draft.config) and not release.has(drafts.YARN_READS_TRUNCATE):
        yield "truncate", "ignores truncate in the draft's YaRN"
    scaling = rope.trained(draft.config).scaling or {}
    if draft.algorithm != "eagle3" or "mrope_section" not in scaling:
        return
    for_text = "(without mrope_section, the draft is served rightly for text, but not for images)"
    if scaling["rope_type"] != "default":
        yield "mrope_section", f"drops the {scaling['rope_type']} scaling of M-RoPE {for_text}"
    elif not release.has(drafts.MROPE_POSITIONS_ADVANCE):
        # It also leaves them at 0 in its CUDA graphs.
        yield "mrope_section", f"does not advance a draft's M-RoPE positions {for_text}"


def _of_block_draft(draft: Draft, release: Release) -> Iterator[Obstacle]:
    config, kinds = draft.config, layer_types(draft.config)
    if "sliding_attention" in kinds and not drafts.has(release, "dflash keys", "layer_types"):
        yield "layer_types", "ignores the draft's sliding layers"
    # Without the key, sliding layers are causal and full ones are not.
    by_default = {kind == "sliding_attention" for kind in kinds} or {False}
    is_causal = config.get("is_causal")
    has_effect = is_causal is not None and by_default != {is_causal}
    if has_effect and not drafts.has(release, "dflash keys", "is_causal"):
        yield "is_causal", "ignores the draft's is_causal"
    from_anchor = setting(config, "sample_from_anchor")
    if draft.algorithm == "dflash" and from_anchor:
        yield "sample_from_anchor", "ignores sample_from_anchor in a DFlash draft"
    has_effect = draft.algorithm == "dspark" and from_anchor is False
    if has_effect and not drafts.has(release, "dspark keys", "sample_from_anchor"):
        yield "sample_from_anchor", "ignores the draft's sample_from_anchor"
    if config.get("draft_vocab_size") not in (None, config["vocab_size"]):
        yield "draft_vocab_size", "uses the target's head, and ignores the draft's smaller one"
    if not _has_targets_width(draft):
        yield "target_hidden_size", "needs this draft to be as wide as its target"


def _has_targets_width(draft: Draft) -> bool:
    return draft.config.get("target_hidden_size") in (None, draft.config["hidden_size"])


def _of_target(draft: Draft, target: TargetFacts, release: Release) -> Iterator[Obstacle]:
    model, algorithm = target.architecture, draft.algorithm
    if not drafts.releases_with("models", model):
        return  # a model from a plug-in
    if not drafts.has(release, f"{algorithm} targets", model):
        yield "target", f"cannot give a {NAMES[algorithm]} draft the states of {model}"
    elif fault := drafts.wrong_states(model, algorithm, release):
        yield "target", f"has a fault in {model}: it {fault}"
    elif draft.layers and (ids := serving_ids(draft, target, release)) is None:
        yield "target", f"cannot capture the layers {list(draft.layers)} of {model}"
    elif draft.layers and ids and target.depth:
        deepest = max(drafts.captured_by(ids, model, algorithm, release))
        if deepest == target.depth - 1 and drafts.has(release, drafts.NO_LAST_LAYER, model):
            yield "target", f"cannot capture layer {deepest} of {model}, which is its last"
