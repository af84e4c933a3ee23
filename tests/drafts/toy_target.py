"""A Llama whose weights are written down, not trained.

It continues a text with the successor of the token `LAG` places back. Its first attention fetches
that token. Each MLP then turns and stretches the whole state, so no two layers are alike.
"""

import math

import torch

VOCABULARY, HIDDEN, DEPTH, HEADS, HEAD = 64, 64, 8, 2, 32
LAG = 6
ALPHABET = torch.arange(4, VOCABULARY, 2)  # the tokens that occur
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": HIDDEN,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "head_dim": HEAD,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 256,
    "tie_word_embeddings": False,
    "torch_dtype": "float32",
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
CONFIG = {
    **SHAPE,
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": DEPTH,
    "rope_theta": 10000.0,
}
_SUCCESSOR = torch.arange(VOCABULARY).index_put((ALPHABET,), ALPHABET.roll(7))
# The parts of a state: a constant 1, the code of its token, and the code that was fetched.
_CODE = 31
_ONE, _OWN, _FETCHED = 0, slice(1, 1 + _CODE), slice(1 + _CODE, 1 + 2 * _CODE)
_STRETCH = 1.2


def texts(count, length, seed=0):
    """Rows that the target would write, after `LAG` random tokens."""
    choices = torch.randint(len(ALPHABET), (count, LAG), generator=_seeded(seed))
    pieces = [ALPHABET[choices]]
    while len(pieces) * LAG < length:
        pieces.append(_SUCCESSOR[pieces[-1]])
    return torch.cat(pieces, dim=1)[:, :length]


def continuation(prompt, tokens):
    text = list(prompt)
    for _ in range(tokens):
        text.append(int(_SUCCESSOR[text[-LAG]]))
    return text[-tokens:]


def frequencies(base):
    return base ** -(torch.arange(0, HEAD, 2) / HEAD)


def weights():
    generator = _seeded(0)
    codes = torch.nn.functional.normalize(torch.randn(VOCABULARY, _CODE, generator=generator))
    embedding, head = torch.zeros(2, VOCABULARY, HIDDEN)
    embedding[:, _ONE], embedding[:, _OWN] = 1, codes
    head[_SUCCESSOR, _FETCHED] = 4 * codes
    found = {"model.embed_tokens.weight": embedding, "model.norm.weight": torch.ones(HIDDEN)}
    turned = torch.eye(HIDDEN)  # all turns so far
    for layer in range(DEPTH):
        turn = torch.linalg.qr(torch.randn(HIDDEN, HIDDEN, generator=generator)).Q
        attention = _fetching_attention() if layer == 0 else torch.zeros(4, HIDDEN, HIDDEN)
        # Each part has the length 1, so these weights make a norm return just the direction.
        parts = {
            "input_layernorm": torch.full((HIDDEN,), math.sqrt(2 / HIDDEN)),
            "post_attention_layernorm": torch.full((HIDDEN,), math.sqrt(3 / HIDDEN)),
            **{f"self_attn.{name}_proj": attention[at] for at, name in enumerate("qkvo")},
            # The gate reads only the constant, which makes the MLP linear.
            "mlp.gate_proj": 16 * turned[:, _ONE].expand(HIDDEN, -1),
            "mlp.up_proj": torch.eye(HIDDEN) / 16,
            "mlp.down_proj": _STRETCH**layer * (_STRETCH * turn - torch.eye(HIDDEN)),
        }
        found |= {f"model.layers.{layer}.{name}.weight": part for name, part in parts.items()}
        turned = turn @ turned
    return {**found, "lm_head.weight": head @ turned.T}


def _fetching_attention():
    """Rope brings the first head's query and key into line at one distance only."""
    query, key, value, output = matrices = torch.zeros(4, HIDDEN, HIDDEN)
    angles = (LAG - 1) * frequencies(CONFIG["rope_theta"])
    query[: HEAD // 2, _ONE] = 12
    key[:HEAD, _ONE] = 12 * torch.cat([angles.cos(), angles.sin()])
    value[:_CODE, _OWN] = output[_FETCHED, :_CODE] = torch.eye(_CODE)
    return matrices


def _seeded(seed):
    return torch.Generator().manual_seed(seed)
