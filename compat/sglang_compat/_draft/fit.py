"""Whether a draft's files fit each other and its target. No release bears on that."""

from __future__ import annotations

from collections.abc import Iterator

from .._base.errors import Problem
from .._client.updates.checkpoints import first_of
from .._releases import drafts
from . import context, layer_ids, weights
from .formats import setting
from .reading import Draft, TargetFacts

_OTHER_TARGET = "Give the target that the draft was trained for."


def problems(draft: Draft, target: TargetFacts | None) -> list[Problem]:
    found = [*_of_weights(draft), *_of_vocabulary_map(draft), *_of_layers(draft, target)]
    found += _of_mask_token(draft)
    if target is not None and draft.is_usual:
        found += _with_target(draft, target)
    return found


def _problem(name: str, message: str) -> Problem:
    return Problem("conflict", (name,), message)


def _of_weights(draft: Draft) -> Iterator[Problem]:
    if draft.source and draft.lacks_weights:
        message = (
            f"{draft.source.location} has no model.safetensors. Save the weights there. To check a "
            "config alone, give the path of its file."
        )
        yield _problem("model.safetensors", message)
    stored, config = draft.weights, draft.config
    if stored is None or not draft.is_usual or config.get("quantization_config"):
        return
    shapes_of = weights.eagle3_shapes if draft.algorithm == "eagle3" else weights.dflash_shapes
    expected = shapes_of(config, draft.captured_count)
    is_plain = draft.algorithm == "eagle3" or _is_plain_dflash(draft)
    if not draft.takes_states:
        stored = {name: each for name, each in stored.items() if not name.startswith("fc.")}
        expected = {name: shape for name, shape in expected.items() if not name.startswith("fc.")}
    if not is_plain:
        expected = {"fc.weight": expected["fc.weight"]} if "fc.weight" in stored else {}
    unused, missing = weights.unused_and_missing(stored, expected, draft.algorithm)
    if missing:
        message = (
            f"The draft lacks {first_of(missing)}, which its config calls for. SGLang would serve "
            "it without. Export the draft again with all weights, or correct the config."
        )
        yield _problem(missing[0], message)
    if unused and is_plain:
        message = (
            f"SGLang would drop {first_of(unused)}: with this config, its model has no such part. "
            "If training set a key for it, such as fc_norm, add that key to the config."
        )
        yield _problem(unused[0], message)
    wrong = [name for name in expected if name in stored and stored[name].shape != expected[name]]
    if wrong == ["fc.weight"] and (problem := _of_layer_count(draft, stored["fc.weight"].shape)):
        yield problem
    elif wrong:
        message = (
            f"{first_of(wrong)} does not fit the draft's config: it has the shape "
            f"{list(stored[wrong[0]].shape)}, not {list(expected[wrong[0]])}. Save the config that "
            "was used in training."
        )
        yield _problem(wrong[0], message)


def _is_plain_dflash(draft: Draft) -> bool:
    """Other keys in that section add parts, which only SGLang's own loader knows."""
    plain = {"target_layer_ids", "mask_token", "mask_token_id", "block_size", "num_target_layers"}
    section = draft.config.get("dflash_config") or {}
    has_options = any(value for key, value in section.items() if key not in plain)
    has_head = setting(draft.config, "projector_type") is not None
    return draft.algorithm == "dflash" and not has_options and not has_head


def _of_layer_count(draft: Draft, shape: tuple[int, ...]) -> Problem | None:
    width = draft.config["hidden_size"]
    count, rest = divmod(shape[-1], draft.config.get("target_hidden_size") or width)
    if rest or shape[:-1] != (width,):
        return None
    key = layer_ids.path_of(draft.algorithm)
    message = (
        f"fc.weight takes {count} of the target's layers, but the config gives "
        f"{draft.captured_count}. Set {key} to the layers that were used in training."
    )
    return _problem(key, message)


def _of_vocabulary_map(draft: Draft) -> Iterator[Problem]:
    stored, config = draft.weights, draft.config
    if stored is None or draft.algorithm != "eagle3" or not draft.is_usual:
        return
    whole = config["vocab_size"]
    size = config["draft_vocab_size"] or whole
    remedy = "Export the draft with the map that was used in training."
    if "d2t" not in stored:
        if size != whole:
            message = f"The draft predicts {size} of {whole} tokens, and lacks d2t to say which."
            yield _problem("d2t", f"{message} {remedy}")
    elif stored["d2t"].shape != (size,):
        message = f"d2t has the shape {list(stored['d2t'].shape)}, but the draft has {size} tokens."
        yield _problem("d2t", f"{message} {remedy}")
    elif "int" not in stored["d2t"].dtype:
        message = f"d2t was saved as {stored['d2t'].dtype}, which rounds token ids. Keep it int64."
        yield _problem("d2t", message)
    elif draft.tokens and (cause := _fault_in_map(draft.tokens, draft.kept_tokens, whole)):
        yield _problem("d2t", f"{cause} {remedy}")


def _fault_in_map(tokens: list[int], kept: list[int] | None, whole: int) -> str | None:
    if not 0 <= min(tokens) <= max(tokens) < whole:
        return (
            f"d2t leads to tokens outside the vocabulary of {whole}. It must hold the target's id "
            "minus the draft's id."
        )
    if kept is not None and kept != sorted(tokens):
        return (
            "d2t and t2d name different tokens, as when they were never filled in, or d2t holds "
            "ids and not their differences."
        )
    return None


def _of_layers(draft: Draft, target: TargetFacts | None) -> Iterator[Problem]:
    if draft.layers is None or not draft.takes_states:
        return
    key, ids = layer_ids.path_of(draft.algorithm), list(draft.layers)
    depth = target.depth if target else None
    may_be_inputs = (
        target and not draft.layers_are_sure and drafts.may_name_inputs(target.architecture)
    )
    is_too_deep = depth is not None and max(ids) > (depth if may_be_inputs else depth - 1)
    if min(ids) < 0 or is_too_deep:
        has = "No server captures a layer below 0" if min(ids) < 0 else f"The target has {depth}"
        yield _problem(key, f"The draft takes the layers {ids}. {has}. {_OTHER_TARGET}")
    elif ids != sorted(set(ids)):
        message = (
            f"The draft takes the layers {ids}, but a server gives each layer once, in ascending "
            "order. Sort the ids, and the columns of fc.weight if training used this order."
        )
        yield _problem(key, message)
    elif layer_ids.may_be_vllms(draft.written, depth):
        message = (
            f"The top-level {layer_ids.EAGLE3_KEY} is {ids}. That is vLLM's default, which counts "
            f"from 1. Set {key} to {[layer - 1 for layer in ids]} if the draft was made for vLLM, "
            f"and to {ids} if it was trained on the outputs of those layers."
        )
        yield _problem(key, message)
    count = draft.config.get("num_aux_hidden_states")
    if draft.algorithm == "eagle3" and count not in (None, len(ids)):
        message = f"num_aux_hidden_states is {count}, but the layers are {ids}. Correct one."
        yield _problem("num_aux_hidden_states", message)


def _of_mask_token(draft: Draft) -> Iterator[Problem]:
    other_key = "mask_token" if draft.algorithm == "dflash" else "dspark_noise_token_id"
    is_named = any(setting(draft.config, key) is not None for key in ("mask_token_id", other_key))
    if draft.algorithm != "eagle3" and draft.is_usual and not is_named:
        message = (
            "The draft's config names no mask token, so SGLang would guess one or fail. Set "
            "dflash_config.mask_token_id to the one that was used in training."
        )
        yield _problem("mask_token_id", message)


def _with_target(draft: Draft, target: TargetFacts) -> Iterator[Problem]:
    config = draft.config
    width = config.get("target_hidden_size") or config["hidden_size"]
    if target.width not in (None, width):
        message = f"The draft takes states of width {width}, but the target's have {target.width}."
        yield _problem("hidden_size", f"{message} {_OTHER_TARGET}")
    size = config["vocab_size"]
    if target.vocabulary and not _is_same_vocabulary(draft, size, target.vocabulary):
        message = f"The draft is for {size} tokens, but the target has {target.vocabulary}."
        yield _problem("vocab_size", f"{message} {_OTHER_TARGET}")
    own, needed = context.length_of(config), target.context
    if own and needed and own < needed and not context.can_grow(config, needed):
        message = (
            f"SGLang does not start, since the draft's rope ends at {own} tokens and the target "
            f"takes {needed}. Start it with a context_length of {own}."
        )
        yield _problem("context_length", message)
    mask = setting(config, "mask_token_id")
    if isinstance(mask, int) and target.vocabulary and not 0 <= mask < target.vocabulary:
        message = f"The draft's mask_token_id is {mask}, but the target has {target.vocabulary}"
        yield _problem("mask_token_id", f"{message} tokens. {_OTHER_TARGET}")
    depth = setting(config, "num_target_layers")
    is_torchspecs_count = depth == draft.captured_count
    if target.depth and depth not in (None, target.depth) and not is_torchspecs_count:
        message = f"The draft is for a target of {depth} layers, but this one has {target.depth}."
        yield _problem("num_target_layers", f"{message} {_OTHER_TARGET}")


def _is_same_vocabulary(draft: Draft, size: int, targets: int) -> bool:
    """Models of one tokenizer pad it to different sizes, as Qwen's 151936 and 152064 are."""
    is_out_of_range = targets <= max(draft.tokens or [0]) < size
    return abs(size - targets) <= targets // 500 and not is_out_of_range
