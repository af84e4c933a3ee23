"""Folders of a toy target and of drafts for it. Each draft is trained once, in seconds.

Served as it was trained, a draft is always right. Its config has every key that any release reads,
and `edited` makes a copy with a fault.
"""

import functools
import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import safetensors.torch
import torch

from matrix.paths import CACHE
from tests import models
from tests.drafts import toy_drafts, toy_target
from tests.drafts.toy_target import ALPHABET, DEPTH, LAG, SHAPE, texts

LAYERS = (2, 5, 6)  # SGLang's default is 1, 3 and 4
FOUR_LAYERS = (0, 2, 5, 6)
ROPE_BASE = 10.0  # far from both bases that SGLang falls back to
_FOLDER = tempfile.TemporaryDirectory()


def prompts(count=2):
    """Of different lengths. None is in the training data."""
    rows = texts(count, 2 * LAG + 3 * count, seed=1).tolist()
    return [row[: 2 * LAG + 3 * at] for at, row in enumerate(rows)]


@functools.cache
def target():
    return _saved(toy_target.CONFIG, toy_target.weights())


@functools.cache
def eagle3(*norms, layers=LAYERS, rope_factor=None, vocabulary=None):
    """`norms` are any of "fc_norm", "norm_output" and "norm_before_fc".

    `rope_factor` gives it linear rope scaling. With a `vocabulary` below 30, it lacks some of the
    tokens that occur, and is merely weak.
    """
    vocabulary = vocabulary or len(ALPHABET)
    config = {
        **_draft_config(rope_factor),
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "draft_vocab_size": vocabulary,
        "eagle_config": {"eagle_aux_hidden_state_layer_ids": list(layers)},
        **dict.fromkeys(norms, True),
        **({"sglang_compat_confirmed": ["norm_output"]} if "norm_output" in norms else {}),
    }
    weights = _trained(toy_drafts.Eagle3, layers, rope_factor, vocabulary, norms, rows=8)
    return _saved(config, weights)


@functools.cache
def dflash(*, layers=LAYERS, rope_factor=None, sliding_window=None, is_causal=None):
    """A sliding layer is causal and a full one is not, unless `is_causal` says otherwise."""
    config = {
        **_draft_config(rope_factor),
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        "block_size": toy_drafts.STEPS + 1,
        "num_target_layers": DEPTH,
        "dflash_config": {"mask_token_id": toy_drafts.MASK_TOKEN, "target_layer_ids": list(layers)},
        "layer_types": ["sliding_attention" if sliding_window else "full_attention"],
        "use_sliding_window": bool(sliding_window),
        "sliding_window": sliding_window,
        **({} if is_causal is None else {"is_causal": is_causal}),
    }
    causal = bool(sliding_window) if is_causal is None else is_causal
    weights = _trained(toy_drafts.DFlash, layers, rope_factor, sliding_window, causal, rows=32)
    return _saved(config, weights)


def edited(folder, **changes):
    """A copy with these keys in its config. `None` removes a key."""
    copy = Path(shutil.copytree(folder, tempfile.mkdtemp(dir=_FOLDER.name), dirs_exist_ok=True))
    config = {**json.loads((copy / "config.json").read_text()), **changes}
    kept = {key: value for key, value in config.items() if changes.get(key, True) is not None}
    (copy / "config.json").write_text(json.dumps(kept))
    return str(copy)


def _draft_config(rope_factor):
    scaling = {"rope_type": "linear", "factor": float(rope_factor)} if rope_factor else None
    return {
        **SHAPE,
        "num_hidden_layers": 1,
        "rope_theta": ROPE_BASE,
        **({"rope_scaling": scaling} if scaling else {}),
        "rope_parameters": {"rope_type": "default", "rope_theta": ROPE_BASE, **(scaling or {})},
    }


@functools.cache
@torch.no_grad()
def _training_data():
    """Texts, and the output of each of the target's layers but the last."""
    ids = texts(256, 40, seed=2)
    return ids, models.reference(target())(ids, output_hidden_states=True).hidden_states[1:-1]


def _trained(draft_class, *options, rows):
    """The weights do not depend on the release, so all runs share them until this code changes."""
    sources = [
        Path(path).read_text() for path in (__file__, toy_drafts.__file__, toy_target.__file__)
    ]
    digest = hashlib.sha256(repr((sources, draft_class.__name__, options, rows)).encode())
    path = CACHE / "toys" / f"{digest.hexdigest()[:16]}.pt"
    if not path.exists():
        weights = _newly_trained(draft_class, *options, rows=rows)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as spare:
            torch.save(weights, spare)
        Path(spare.name).replace(path)
    return torch.load(path)


def _newly_trained(draft_class, layers, rope_factor, *options, rows):
    ids, by_layer = _training_data()
    aux = torch.cat([by_layer[layer] for layer in layers], dim=-1)
    frequencies = toy_target.frequencies(ROPE_BASE) / (rope_factor or 1)
    for seed in range(5):  # about one start in ten ends in a poor minimum
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.manual_seed(seed)
            draft = draft_class(models.reference(target()), len(layers), frequencies, *options)
            if _train(draft, ids, aux, rows) < 0.1:
                _depend_on_every_layer(draft, aux)
                return draft.state_dict()
    raise AssertionError("The toy draft did not learn its target.")


def _train(draft, ids, aux, rows, steps=200):
    """Returns the last loss."""
    optimizer = torch.optim.Adam(draft.parameters(), lr=8e-3, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
    for _ in range(steps):
        batch = torch.randint(len(ids), (rows,))
        optimizer.zero_grad()
        loss = draft.loss(ids[batch], aux[batch])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(draft.parameters(), 1)
        optimizer.step()
        schedule.step()
    return loss.item()


@torch.no_grad()
def _depend_on_every_layer(draft, aux):
    """Adds large weights to `fc` that cancel out on the right layers, and on no others."""
    inputs = draft.fc_input(aux[:32]).flatten(end_dim=1)
    _, sizes, directions = torch.linalg.svd(inputs, full_matrices=False)
    unused = directions[sizes < sizes[0] / 1000]
    draft.fc.weight += torch.randn(len(draft.fc.weight), len(unused)) @ unused


def _saved(config, weights):
    folder = Path(tempfile.mkdtemp(dir=_FOLDER.name))
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    weights = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)
