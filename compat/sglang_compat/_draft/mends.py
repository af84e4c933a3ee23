"""What a stock release would misread in a draft's config, and the keys that mend it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._model.layers import eagle3_default
from .._releases import Release, drafts
from . import context, formats, layer_ids, rope
from .files import CONFIG, Config
from .layer_ids import Layers
from .reading import Draft, TargetFacts

_SECTIONS = ("eagle_config", "dflash_config")
_HEAD_FAULTS = {
    "draft_vocab_size": "takes the size of the draft's head from draft_vocab_size",
    "tie_word_embeddings": "drops the draft's own head while tie_word_embeddings is true",
    "target_hidden_size": "fails if target_hidden_size is null",
}


class Mend(NamedTuple):
    name: str
    fault: str
    changes: Config


def mends_for(draft: Draft, target: TargetFacts | None, release: Release) -> list[Mend]:
    """For a draft that this release can serve once they are made."""
    found = []
    if draft.file and draft.file.text.mark:
        fault = f"{CONFIG} starts with a byte order mark, and Transformers cannot read that."
        found.append(Mend(CONFIG, fault, {}))
    if formats.is_speculators(draft.written) and "hidden_size" not in draft.written:
        return [*found, *_of_speculators(draft, target, release), *_of_context(draft, target)]
    found += _of_names(draft, release)
    found += _of_layers(draft, target, release)
    found += _of_context(draft, target)
    if draft.is_usual:
        found += _of_rope(draft, release)
    return found


def applied(config: Config, mends: Iterable[Mend]) -> Config:
    mended = dict(config)
    for key, value in (change for mend in mends for change in mend.changes.items()):
        if key in _SECTIONS:  # two mends may each set a key of one section
            before = config.get(key) or {}
            new = {name: item for name, item in value.items() if before.get(name, ...) != item}
            value = {**(mended.get(key) or {}), **new}
        mended[key] = value
    return mended


def serving_ids(draft: Draft, target: TargetFacts | None, release: Release) -> Layers | None:
    """None if no ids make this release capture the draft's layers."""
    layers = draft.layers
    if layers is None or target is None or not draft.layers_are_sure:
        return layers
    for ids in (layers, layer_ids.shifted(layers, 1)):
        if drafts.captured_by(ids, target.architecture, draft.algorithm, release) == layers:
            return ids
    return None


def _of_speculators(draft: Draft, target: TargetFacts | None, release: Release) -> Iterator[Mend]:
    is_read = formats.architecture_of(draft.written) == "DSparkDraftModel"
    if is_read and release.has(drafts.DSPARK_READS_SPECULATORS):
        return
    changes = {k: v for k, v in draft.config.items() if draft.written.get(k, ...) != v}
    if draft.layers and (ids := serving_ids(draft, target, release)):
        changes |= layer_ids.with_ids(draft.config, draft.algorithm, ids, draft.layers)
    fault = f"The config is in the format of vLLM's speculators, which {release} cannot read."
    yield Mend("transformer_layer_config", fault, changes)


def _of_names(draft: Draft, release: Release) -> Iterator[Mend]:
    written, config = draft.written, draft.config
    architecture = formats.architecture_of(written) or ""
    if not drafts.has(release, f"{draft.algorithm} drafts", architecture):
        fault = f"{release} serves this draft as {draft.architecture}, not as {architecture}."
        yield Mend("architectures", fault, _copied(draft, ["architectures"]))
    differing = [key for key in config if written.get(key, ...) != config[key]]
    for key in (key for key in differing if key in _HEAD_FAULTS):
        fault = f"{release} {_HEAD_FAULTS[key]}. Set it to {json.dumps(config[key])}."
        yield Mend(key, fault, _copied(draft, [key]))
    reads_outer_key = release.has(drafts.DFLASH_READS_OUTER_MASK_TOKEN)
    if "model_type" in differing:
        fault = f"{release} cannot read the model_type {written.get('model_type')!r}."
        yield Mend("model_type", fault, _copied(draft, ["model_type", "head_dim", "dflash_config"]))
    elif "dflash_config" in differing and draft.algorithm == "dflash" and not reads_outer_key:
        fault = f"{release} reads mask_token_id only under dflash_config."
        yield Mend("mask_token_id", fault, _copied(draft, ["dflash_config"]))
    if moved := [key for key in differing if key in (*formats.DSPARK_HEAD_KEYS, "is_causal")]:
        fault = f"{release} needs {', '.join(moved)} at the top level of the config."
        yield Mend(moved[0], fault, _copied(draft, moved))


def _of_layers(draft: Draft, target: TargetFacts | None, release: Release) -> Iterator[Mend]:
    read = layer_ids.read_by_sglang(draft.written, draft.algorithm)
    ids = serving_ids(draft, target, release)
    if draft.layers is None or ids is None or ids == read or not draft.takes_states:
        return
    if layer_ids.may_be_vllms(draft.written, target and target.depth):
        return
    is_by_default = read is None and draft.algorithm == "eagle3"
    if is_by_default and target and target.depth and draft.layers == eagle3_default(target.depth):
        return
    if target is None and read is not None:
        return  # only the target tells whether its hook needs these ids
    key, layers = layer_ids.path_of(draft.algorithm), list(draft.layers)
    if read is None:
        fault = (
            f"SGLang reads layer ids only from {key}, so it would give the draft its default "
            f"layers and not {layers}."
        )
    else:
        fault = f"For this target, {release} needs {list(ids)} in {key} to capture {layers}."
    yield Mend(key, fault, layer_ids.with_ids(draft.written, draft.algorithm, ids, layers))


def _of_rope(draft: Draft, release: Release) -> Iterator[Mend]:
    served, trained = rope.served(draft.written, release), rope.trained(draft.config)
    if served != trained:
        fault = f"{release} would give the draft's rope {served}, but training used {trained}."
        yield Mend("rope_theta", fault, _copied(draft, rope.KEYS))


def _of_context(draft: Draft, target: TargetFacts | None) -> Iterator[Mend]:
    own, needed = context.length_of(draft.config), target.context if target else None
    if own and needed and own < needed and context.can_grow(draft.config, needed):
        key = context.key_in(draft.config)
        fault = (
            f"SGLang does not start, since the draft's {key} allows {own} tokens and the target "
            f"takes {needed}."
        )
        yield Mend(key, fault, {key: needed})


def _copied(draft: Draft, keys: Iterable[str]) -> Config:
    return {key: draft.config[key] for key in keys if key in draft.config}
