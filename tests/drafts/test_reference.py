"""The reference drafts, against definitions that use Transformers' modules and no cache."""

import copy
import json

import pytest
import torch
import transformers
from safetensors.torch import save_file
from transformers.models.llama.modeling_llama import (
    LlamaDecoderLayer,
    LlamaRMSNorm,
    LlamaRotaryEmbedding,
    apply_rotary_pos_emb,
)
from transformers.models.qwen3.modeling_qwen3 import Qwen3DecoderLayer

import sglang_compat as sc
from sglang_compat._accept.reference import Reference, eagle3
from sglang_compat._accept.reference.rope import Rope
from sglang_compat._draft.reading import read_draft

pytestmark = pytest.mark.on("0.5.9", "newest")  # one for each major version of Transformers
CPU = torch.device("cpu")
WIDTH, VOCABULARY, LENGTH, CAPTURED, COUNT = 32, 200, 30, 4, 4
ANCHORS = range(8, LENGTH)
DECODER = {
    "hidden_size": WIDTH,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": VOCABULARY,
    "num_hidden_layers": 2,
    "rope_theta": 500.0,
    "max_position_embeddings": 256,
}
SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 6}
ORIGINAL = {"original_max_position_embeddings": 64, "factor": 4.0}


@pytest.fixture(autouse=True)
def _seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def linear(inputs, outputs, bias=False):
    return torch.nn.Linear(inputs, outputs, bias=bias)


class Definition(torch.nn.Module):
    def __init__(self, layer_class, **settings):
        super().__init__()
        self.settings = settings
        config = transformers.Qwen3Config(**DECODER, mlp_bias=False)
        config._attn_implementation = "eager"
        self.rope = LlamaRotaryEmbedding(config)
        self.layers = torch.nn.ModuleList(layer_class(config, index) for index in range(2))
        self.fc, self.norm = linear(CAPTURED * WIDTH, WIDTH), LlamaRMSNorm(WIDTH)
        self.embed_tokens = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.lm_head = linear(WIDTH, VOCABULARY)

    def randomized(self):
        for name, weight in self.named_parameters():
            weight.uniform_(0.2, 2) if "norm" in name else weight.normal_(std=0.3)
        return self

    def after_layer(self, layer, inputs, residual, visible):
        positions = self.rope(inputs, torch.arange(len(inputs))[None])
        mask = torch.zeros(visible.shape).masked_fill(~visible, -1e9)[None, None]
        attended, _ = layer.self_attn(inputs[None], positions, mask)
        hidden = residual + attended[0, -len(residual) :]
        return hidden + layer.mlp(layer.post_attention_layernorm(hidden))


class Eagle3(Definition):
    def __init__(self, layer_class=LlamaDecoderLayer, **settings):
        super().__init__(layer_class, **settings)
        first = self.layers[0]
        first.hidden_norm = LlamaRMSNorm(WIDTH)
        for name in ("q_proj", "k_proj", "v_proj"):
            setattr(first.self_attn, name, linear(2 * WIDTH, 64 if name == "q_proj" else 32))
        if settings.get("fc_norm"):
            self.fc_norm = torch.nn.ModuleList(LlamaRMSNorm(WIDTH) for _ in range(CAPTURED))
        if settings.get("norm_before_fc"):
            self.input_norm = LlamaRMSNorm(CAPTURED * WIDTH)
        self.lm_head = linear(WIDTH, VOCABULARY // 2)
        self.register_buffer("d2t", torch.arange(VOCABULARY // 2) + 1)  # the odd tokens

    def proposals(self, tokens, states, anchor, as_in_specforge=False):
        if self.settings.get("norm_before_fc"):
            states = self.input_norm(states)
        if self.settings.get("fc_norm"):
            parts = zip(self.fc_norm, states.split(WIDTH, 1), strict=True)
            states = torch.cat([norm(part) for norm, part in parts], 1)
        fed, tokens = self.fc(states[:anchor]), tokens[1 : anchor + 1]
        for _ in range(COUNT):
            last = self.outputs(fed, tokens, anchor)[-1:]
            has_norm = self.settings.get("norm_output")
            scores = self.lm_head(last if as_in_specforge and not has_norm else self.norm(last))
            tokens = torch.cat([tokens, 2 * scores.argmax(1) + 1])
            fed = torch.cat([fed, self.norm(last) if has_norm and not as_in_specforge else last])
        return tokens[-COUNT:].tolist()

    def outputs(self, fed, tokens, anchor):
        first, second = self.layers
        causal = torch.ones(len(fed), len(fed), dtype=torch.bool).tril()
        in_window = causal.clone()
        if self.settings.get("has_window"):
            for row in range(len(fed)):
                in_window[row, : max(min(row, anchor - 1) - 5, 0)] = False
        normed = first.hidden_norm(fed)
        inputs = torch.cat([first.input_layernorm(self.embed_tokens(tokens)), normed], 1)
        residual = normed if self.settings.get("norm_before_residual") else fed
        hidden = self.after_layer(first, inputs, residual, in_window)
        return self.after_layer(second, second.input_layernorm(hidden), hidden, causal)


class DFlash(Definition):
    def __init__(self, sees, from_anchor=False, markov=None):
        """`sees(layer, query, key, anchor)` is the attention mask of the block."""
        super().__init__(Qwen3DecoderLayer)
        self.sees, self.from_anchor, self.markov = sees, from_anchor, markov
        self.hidden_norm = LlamaRMSNorm(WIDTH)
        if markov:
            parts = {
                "markov_w1": torch.nn.Embedding(VOCABULARY, 8),
                "markov_w2": linear(8, VOCABULARY),
            }
            parts |= {"gate_proj": linear(WIDTH + 8, 8, True)} if markov == "gated" else {}
            parts |= {"joint_proj": linear(WIDTH + 16, 24, True)} if markov == "rnn" else {}
            self.markov_head = torch.nn.ModuleDict(parts)

    def proposals(self, tokens, states, anchor):
        context = self.hidden_norm(self.fc(states[:anchor]))
        proposed = [int(tokens[anchor])]
        hidden = self.embed_tokens(torch.tensor(proposed + [3] * (COUNT - self.from_anchor)))
        places = range(anchor + len(hidden))
        for index, layer in enumerate(self.layers):
            visible = [[self.sees(index, query, key, anchor) for key in places] for query in places]
            inputs = torch.cat([context, layer.input_layernorm(hidden)])
            hidden = self.after_layer(layer, inputs, hidden, torch.tensor(visible))
        self.state = torch.zeros(8)
        for row in self.norm(hidden)[-COUNT:]:
            proposed.append(int((self.lm_head(row) + self.correction(proposed[-1], row)).argmax()))
        return proposed[1:]

    def correction(self, previous, row):
        if not self.markov:
            return 0
        head = self.markov_head
        latent = head.markov_w1.weight[previous]
        if self.markov == "gated":
            latent = torch.sigmoid(head.gate_proj(torch.cat([row, latent]))) * latent
        if self.markov == "rnn":
            gate, new, output = head.joint_proj(torch.cat([self.state, latent, row])).split(8)
            self.state = gate.sigmoid() * self.state + (1 - gate.sigmoid()) * new.tanh()
            latent = output.tanh()
        return head.markov_w2(latent)


def eagle3_config(**settings):
    sizes = {"draft_vocab_size": VOCABULARY // 2, **DECODER}
    return {"architectures": ["LlamaForCausalLMEagle3"], **sizes, **settings}


def dflash_config(architecture="DFlashDraftModel", section=None, **settings):
    own = {"block_size": COUNT + 1, "dflash_config": {"mask_token_id": 3, **(section or {})}}
    return {"architectures": [architecture], **DECODER, **own, **settings}


def in_speculators_format(algorithm, **settings):
    decoder = {**DECODER, **SLIDING, "model_type": "qwen3"}
    return {"speculators_model_type": algorithm, "transformer_layer_config": decoder, **settings}


def reference_of(folder, config, tensors, target_width=WIDTH):
    (folder / "config.json").write_text(json.dumps(config))
    if tensors is not None:
        save_file(tensors, folder / "model.safetensors")
    target = transformers.LlamaConfig(hidden_size=target_width, vocab_size=VOCABULARY)
    return Reference(read_draft(folder), folder, CAPTURED, target)


def assert_same_proposals(folder, config, definition, shared=("embed_tokens.weight",), **meaning):
    tensors = definition.randomized().state_dict()
    of_target = {name: tensors.pop(name) for name in shared}
    reference = reference_of(folder, config, tensors)
    assert reference.shared == shared
    tokens, states = torch.randint(VOCABULARY, (LENGTH,)), torch.randn(LENGTH, CAPTURED * WIDTH)
    propose = reference.model(of_target, CPU, **meaning).read(tokens, states)
    expected = [definition.proposals(tokens, states, anchor, **meaning) for anchor in ANCHORS]
    assert [list(propose(anchor, COUNT)) for anchor in ANCHORS] == expected
    assert len({token for row in expected for token in row}) > 10
    return reference


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "default"},
        {"rope_type": "linear", "factor": 4.0},
        {"rope_type": "dynamic", "factor": 4.0},
        {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
        {"rope_type": "yarn", **ORIGINAL},
        {"rope_type": "yarn", "mscale": 1.0, "mscale_all_dim": 0.7, "beta_fast": 4.0, **ORIGINAL},
        {"rope_type": "yarn", "truncate": False, "attention_factor": 1.5, **ORIGINAL},
    ],
)
def test_rope_is_that_of_transformers(scaling):
    config = transformers.LlamaConfig(**DECODER, rope_scaling=copy.copy(scaling))
    heads, positions = torch.randn(2, 200, 16), torch.arange(200)
    angles = LlamaRotaryEmbedding(config)(heads, positions[None])
    expected, _ = apply_rotary_pos_emb(heads[None], heads[None], *angles)
    ours = Rope({**scaling, "rope_theta": 500.0}, 16, CPU)(heads, positions)
    torch.testing.assert_close(ours, expected[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "setting", ["none", "fc_norm", "norm_before_fc", "norm_before_residual", "norm_output"]
)
def test_eagle3(tmp_path, monkeypatch, setting):
    monkeypatch.setattr(eagle3, "_TOKENS_AT_ONCE", 7)
    settings = {setting: True}
    assert_same_proposals(tmp_path, eagle3_config(**settings), Eagle3(**settings))


@pytest.mark.parametrize("value", [True, False])
def test_specforges_meaning_of_norm_output(tmp_path, value):
    config, definition = eagle3_config(norm_output=value), Eagle3(norm_output=value)
    assert assert_same_proposals(
        tmp_path, config, definition, as_in_specforge=True
    ).has_two_meanings


def test_only_speculators_trains_eagle3_with_a_window(tmp_path):
    assert_same_proposals(tmp_path, eagle3_config(**SLIDING), Eagle3())
    config = in_speculators_format("eagle3", draft_vocab_size=VOCABULARY // 2)
    assert_same_proposals(tmp_path, config, Eagle3(Qwen3DecoderLayer, has_window=True), shared=())


def everything(layer, query, key, anchor):
    return True


BLOCK = {"block_size": COUNT + 1, "mask_token_id": 3}
BLOCK_DRAFTS = {
    "plain": (dflash_config(), everything),
    "causal": (dflash_config(is_causal=True), lambda layer, query, key, anchor: key <= query),
    "sliding": (
        dflash_config(**SLIDING),
        lambda layer, query, key, anchor: layer == 1 or query - 6 < key <= query,
    ),
    "sliding, not causal": (
        dflash_config(**SLIDING, is_causal=False),
        lambda layer, query, key, anchor: layer == 1 or query - 6 < key,
    ),
    "speculators": (
        in_speculators_format("dflash", **BLOCK),
        lambda layer, query, key, anchor: layer == 1 or anchor - 6 <= key <= query,
    ),
    "speculators, not causal": (
        in_speculators_format("dflash", **BLOCK, sliding_window_non_causal=True),
        lambda layer, query, key, anchor: layer == 1 or anchor - 6 <= key,
    ),
}
BOTH = ("embed_tokens.weight", "lm_head.weight")


@pytest.mark.parametrize("name", BLOCK_DRAFTS)
def test_dflash(tmp_path, name):
    config, sees = BLOCK_DRAFTS[name]
    assert assert_same_proposals(tmp_path, config, DFlash(sees), BOTH).proposals == COUNT


@pytest.mark.parametrize("kind", ["vanilla", "gated", "rnn"])
def test_dspark(tmp_path, kind):
    section = {"markov_rank": 8, "markov_head_type": kind}
    config = dflash_config("DSparkDraftModel", section, block_size=COUNT)
    definition = DFlash(everything, from_anchor=True, markov=kind)
    assert assert_same_proposals(tmp_path, config, definition, BOTH).proposals == COUNT


def test_weights_may_be_pickled_and_have_specforges_names(tmp_path):
    tensors = {n.replace("layers.0", "midlayer"): t for n, t in Eagle3().state_dict().items()}
    torch.save(tensors, tmp_path / "pytorch_model.bin")
    assert reference_of(tmp_path, eagle3_config(), None).shared == ()


@pytest.mark.parametrize(
    ("trained", "written", "message"),
    [
        ({"fc_norm": True}, {}, r"Nothing would use the draft's fc_norm.0.weight \(and 3 more"),
        ({}, {"num_hidden_layers": 1}, r"layers\.1\.input_layernorm.*and 8 more"),
        ({}, {"norm_before_fc": True}, "has no weight input_norm.weight"),
        ({}, {"head_dim": 8}, r"q_proj.weight has the shape \[64, 64\].* need \[32, 64\]"),
        ({}, {"rope_scaling": {"rope_type": "longrope"}}, "rope type 'longrope'"),
        ({}, {"rope_scaling": {"rope_type": "llama3"}}, "lacks original_max_position_embeddings"),
        (
            {},
            {"architectures": ["Eagle3DeepseekV2ForCausalLM"]},
            "no reference for this Eagle3Deep",
        ),
    ],
)
def test_a_config_that_does_not_describe_the_weights_is_refused(
    tmp_path, trained, written, message
):
    with pytest.raises(sc.CompatError, match=message):
        reference_of(tmp_path, eagle3_config(**written), Eagle3(**trained).state_dict())


def test_a_part_of_the_vocabulary_needs_its_map(tmp_path):
    tensors = {name: tensor for name, tensor in Eagle3().state_dict().items() if name != "d2t"}
    with pytest.raises(sc.CompatError, match="has no weight d2t"):
        reference_of(tmp_path, eagle3_config(), tensors)


def test_a_target_of_another_width_is_refused(tmp_path):
    with pytest.raises(sc.CompatError, match=r"fc.weight has the shape \[32, 128\].* \[32, 256\]"):
        reference_of(tmp_path, eagle3_config(), Eagle3().state_dict(), target_width=64)
