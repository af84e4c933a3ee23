"""A draft as it was trained, and the target that it is for."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from .._base.errors import CompatError, refusal
from .._client.updates.checkpoints import Weights, weight_files
from .._model.layers import Method
from .._releases import Release, drafts
from . import context, files, formats, layer_ids, rope
from .files import Config, ConfigFile, Source
from .layer_ids import Layers
from .weights import usual_name

_NEEDED = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "vocab_size",
)


class Draft(NamedTuple):
    source: Source | None  # None for a config that was given as an object
    file: ConfigFile | None
    written: Config
    algorithm: Method
    config: Config  # in SGLang's spelling, except for the layer ids
    layers: Layers | None  # None if the config names none
    layers_are_sure: bool  # False if they may be ids for one release's hook
    stored: Weights | None  # by their names in the files; None if they were not read
    lacks_weights: bool = False  # its folder should have them, and has none
    tokens: list[int] | None = None  # the target's id of each draft token, by d2t
    kept_tokens: list[int] | None = None  # those that t2d marks

    @property
    def weights(self) -> Weights | None:
        if self.stored is None:
            return None
        return {usual_name(name, self.algorithm): each for name, each in self.stored.items()}

    @property
    def architecture(self) -> str:
        return str(formats.architecture_of(self.config))

    @property
    def is_usual(self) -> bool:
        return self.architecture == formats.USUAL[self.algorithm]

    @property
    def takes_states(self) -> bool:
        """A few EAGLE3 drafts take only the target's last hidden state."""
        return (self.config.get("eagle_config") or {}).get("use_aux_hidden_state") is not False

    @property
    def captured_count(self) -> int:
        """How many of the target's layers the config asks for."""
        by_default = 3 if self.algorithm == "eagle3" else self.config.get("num_hidden_layers") or 0
        return len(self.layers) if self.layers else by_default

    def layers_on(self, release: Release, target: str) -> Layers | None:
        """The layers that it was trained on, if its ids were meant for this release and target."""
        if self.layers is None or self.layers_are_sure:
            return self.layers
        return drafts.captured_by(self.layers, target, self.algorithm, release)


class TargetFacts(NamedTuple):
    architecture: str
    depth: int | None
    width: int | None
    vocabulary: int | None
    context: int | None


def read_draft(given: object, *, with_weights: bool = True) -> Draft:
    """From a folder, a hub id, a config's file, a config, or a `Source`."""
    if (written := files.as_config(given)) is not None:
        return draft_of(written)
    source = files.source_of("draft", given)
    return draft_in(source, files.read_config(source), with_weights=with_weights)


def draft_in(source: Source, file: ConfigFile, *, with_weights: bool = True) -> Draft:
    is_a_draft = formats.algorithm_of(file.config) is not None
    should_have_weights = with_weights and is_a_draft and not source.is_only_a_config
    stored = files.read_weights(source) if should_have_weights else None
    draft = draft_of(file.config, stored, file.path)._replace(source=source, file=file)
    folder = Path(file.path).parent
    if should_have_weights and source.is_local and not weight_files(folder):
        return draft._replace(lacks_weights=True)
    if not stored or "d2t" not in stored:
        return draft
    offsets, marks = (files.read_integers(folder, name) for name in ("d2t", "t2d"))
    return draft._replace(
        tokens=offsets and [token + offset for token, offset in enumerate(offsets)],
        kept_tokens=marks and [token for token, mark in enumerate(marks) if mark],
    )


def draft_of(written: Config, stored: Weights | None = None, place: str = "The config") -> Draft:
    algorithm = formats.algorithm_of(written)
    if algorithm is None:
        raise unknown_architecture(written, place)
    flat = formats.flattened(written)
    config = formats.in_sglangs_spelling(flat, algorithm)
    stated = layer_ids.stated(written, algorithm) or _torchspecs_layers(written, algorithm, stored)
    layers = stated or layer_ids.read_by_sglang(written, algorithm)
    draft = Draft(None, None, written, algorithm, config, layers, bool(stated), stored)
    if draft.is_usual:
        if missing := [key for key in _NEEDED if flat.get(key) is None]:
            raise refusal(
                "invalid", "draft", f"{place} lacks {', '.join(missing)}. Add what is missing."
            )
        config.update(_eagle3_head(flat, draft.weights) if algorithm == "eagle3" else {})
    if draft.is_usual or any(key in flat for key in rope.KEYS):
        config.update(rope.in_every_spelling(flat))
    return draft


def _torchspecs_layers(written: Config, algorithm: Method, stored: Weights | None) -> Layers | None:
    ids = layer_ids.read_by_sglang(written, algorithm)
    if ids is None or stored is None or "_torchspec_version" not in written:
        return None
    is_for_vllm = any(name.startswith("layers.0.") for name in stored)
    # Its export for vLLM adds 1 for this one model type.
    is_shifted = is_for_vllm and written.get("model_type") == "kimi_k2"
    return layer_ids.shifted(ids, -1) if is_shifted else ids


def _eagle3_head(flat: Config, weights: Weights | None) -> Config:
    """Trainers always use the head that they save. SGLang follows the config."""
    size = flat.get("draft_vocab_size")
    if size is None and weights and "lm_head.weight" in weights and "d2t" in weights:
        size = weights["lm_head.weight"].shape[0]
    has_head = size is not None if weights is None else "lm_head.weight" in weights
    changes: Config = {"draft_vocab_size": size}
    if has_head or (weights is None and "draft_vocab_size" not in flat):
        changes["draft_vocab_size"] = size or flat["vocab_size"]
    if has_head and flat.get("tie_word_embeddings"):
        changes["tie_word_embeddings"] = False
    if "target_hidden_size" in flat:
        changes["target_hidden_size"] = flat["target_hidden_size"] or flat["hidden_size"]
    return changes


def unknown_architecture(config: Config, place: str) -> CompatError:
    name = config.get("speculators_model_type") or formats.architecture_of(config)
    found = f"has the architecture {name}" if name else "names no architectures"
    message = (
        f"{place} {found}, and no SGLang release serves that as an EAGLE3, DFlash or DSpark draft. "
        f"Give a draft with one of these: {', '.join(formats.USUAL.values())}."
    )
    return refusal("unsupported", "draft", message)


def read_target(given: object) -> TargetFacts:
    """From a folder, a hub id, a config, or a `Source`."""
    config = files.as_config(given)
    if config is None:
        config = files.read_config(files.source_of("target", given)).config
    if formats.algorithm_of(config):
        raise refusal("invalid", "target", "The target is itself a draft. Give the large model.")
    nested = (config.get(key) for key in ("text_config", "llm_config", "language_config"))
    text = {**config, **next((part for part in nested if isinstance(part, dict)), {})}
    # A model that runs its layers several times has more outputs than layers.
    is_looped = text.get("num_loops", 1) != 1 or "num_layer_visits" in text
    depth = None if is_looped else text.get("num_layers") or text.get("num_hidden_layers")
    sizes = (depth, text.get("hidden_size"), text.get("vocab_size"), context.length_of(text))
    known = (size if isinstance(size, int) else None for size in sizes)
    return TargetFacts(formats.architecture_of(config) or "", *known)
