"""An EAGLE3 draft and a DFlash draft for the toy target. Their weights have SGLang's names."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, rms_norm, scaled_dot_product_attention, silu

from tests.drafts.toy_target import ALPHABET, HEAD, HEADS, HIDDEN, LAG, SHAPE

STEPS = 3
MASK_TOKEN = 3
_FAR = 12


class Norm(nn.Module):
    """Half of its weights are negative, so that a server cannot leave it out unnoticed."""

    def __init__(self, width=HIDDEN):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width).sign())

    def forward(self, states):
        return rms_norm(states, self.weight.shape, self.weight, 1e-6)


def _linear(inputs=HIDDEN, outputs=HIDDEN):
    return nn.Linear(inputs, outputs, bias=False)


def _heads(states):
    return states.unflatten(-1, (HEADS, HEAD)).transpose(1, 2)


def _positions(count):
    """The first tokens are moved far back, so that short texts teach it to read long ones."""
    positions = torch.arange(count)
    return positions - torch.randint(SHAPE["max_position_embeddings"], ()) * (positions < _FAR)


class Layer(nn.Module):
    def __init__(self, inputs, frequencies):
        super().__init__()
        self.frequencies = frequencies
        self.input_layernorm, self.post_attention_layernorm = Norm(), Norm()
        self.self_attn = nn.ModuleDict({f"{name}_proj": _linear(inputs) for name in "qkv"})
        self.self_attn.o_proj = _linear()
        self.mlp = nn.ModuleDict({f"{name}_proj": _linear() for name in ("gate", "up", "down")})

    def rope(self, heads, positions):
        angles = positions[:, None] * self.frequencies
        cos, sin = angles.cos(), angles.sin()
        first, second = heads.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)

    def finish(self, residual, queries, keys, values, visible):
        attended = scaled_dot_product_attention(queries, keys, values, visible)
        states = residual + self.self_attn.o_proj(attended.transpose(1, 2).flatten(2))
        normed, mlp = self.post_attention_layernorm(states), self.mlp
        return states + mlp.down_proj(silu(mlp.gate_proj(normed)) * mlp.up_proj(normed))


class Eagle3(nn.Module):
    def __init__(self, target, layers, frequencies, vocabulary, norms):
        super().__init__()
        self.embedding = target.model.embed_tokens.weight.detach()
        self.norm_output = "norm_output" in norms
        self.input_norm = Norm(layers * HIDDEN) if "norm_before_fc" in norms else None
        self.fc_norm = nn.ModuleList(Norm() for _ in range(layers) if "fc_norm" in norms)
        self.fc = _linear(layers * HIDDEN)
        self.midlayer = Layer(2 * HIDDEN, frequencies)
        self.midlayer.hidden_norm = Norm()
        self.norm, self.lm_head = Norm(), _linear(outputs=vocabulary)
        known = ALPHABET[:vocabulary]
        self.register_buffer("d2t", known - torch.arange(vocabulary))
        self.register_buffer("t2d", torch.isin(torch.arange(len(self.embedding)), known))
        # Queries and keys never read the token. So with wrong states, it looks in the wrong place.
        for projection in (self.midlayer.self_attn.q_proj, self.midlayer.self_attn.k_proj):
            reads = torch.arange(2 * HIDDEN) >= HIDDEN
            projection.weight.data *= reads
            projection.weight.register_hook(reads.mul)

    def fc_input(self, aux):
        if self.input_norm:
            aux = self.input_norm(aux)
        if self.fc_norm:
            parts = zip(self.fc_norm, aux.split(HIDDEN, dim=-1), strict=True)
            aux = torch.cat([norm(part) for norm, part in parts], dim=-1)
        return aux

    def loss(self, ids, aux):
        """Each row starts a chain of `STEPS` proposals, which sees earlier rows and itself."""
        layer, rows = self.midlayer, torch.arange(ids.shape[1] - STEPS - 1)
        labels = torch.where(self.t2d, self.t2d.cumsum(0) - 1, -100)[ids]
        states, visible = self.fc(self.fc_input(aux[:, rows])), rows[:, None] >= rows
        positions, taught = _positions(len(rows)), slice(_FAR + LAG, None)
        keys, values, loss = [], [], 0
        for step in range(STEPS):
            tokens = layer.input_layernorm(self.embedding[ids[:, rows + step + 1]])
            inputs = torch.cat([tokens, layer.hidden_norm(states)], dim=-1)
            query, key, value = (_heads(layer.self_attn[f"{name}_proj"](inputs)) for name in "qkv")
            keys.append(layer.rope(key, positions + step))
            values.append(value)
            query = layer.rope(query, positions + step)
            states = layer.finish(states, query, torch.cat(keys, 2), torch.cat(values, 2), visible)
            normed = self.norm(states)
            wanted = labels[:, rows + step + 2]
            loss += cross_entropy(self.lm_head(normed)[:, taught].mT, wanted[:, taught])
            states = normed if self.norm_output else states
            visible = torch.cat([visible, rows[:, None] == rows], dim=1)
        return loss


class DFlash(nn.Module):
    def __init__(self, target, layers, frequencies, window, is_causal):
        super().__init__()
        self.embedding = target.model.embed_tokens.weight.detach()
        self.head = target.lm_head.weight.detach()
        self.window, self.is_causal = window, is_causal
        self.fc, self.hidden_norm, self.norm = _linear(layers * HIDDEN), Norm(), Norm()
        self.layers = nn.ModuleList([Layer(HIDDEN, frequencies)])
        self.layers[0].self_attn.update({"q_norm": Norm(HEAD), "k_norm": Norm(HEAD)})

    def fc_input(self, aux):
        return aux

    def loss(self, ids, aux):
        """A block is the last verified token and `STEPS` masks. It sees the states before it."""
        layer, attention = self.layers[0], self.layers[0].self_attn
        start = int(torch.randint(_FAR + LAG, ids.shape[1] - STEPS, ()))
        positions = _positions(start + STEPS + 1)
        block = ids[:, positions[start:]]
        states = self.embedding[block.where(positions[start:] == start, MASK_TOKEN)]
        context = self.hidden_norm(self.fc(aux[:, :start]))
        inputs = torch.cat([context, layer.input_layernorm(states)], dim=1)
        queries = attention.q_norm(_heads(attention.q_proj(inputs[:, start:])))
        queries = layer.rope(queries, positions[start:])
        keys = layer.rope(attention.k_norm(_heads(attention.k_proj(inputs))), positions)
        values = _heads(attention.v_proj(inputs))

        def loss_with(visible, wanted):
            logits = self.norm(layer.finish(states, queries, keys, values, visible)) @ self.head.T
            return cross_entropy(logits[:, 1:].mT, wanted[:, 1:])

        distance = positions[start:, None] - positions
        near = distance < (self.window or torch.inf)
        earlier = distance >= (0 if self.is_causal else -STEPS)
        loss = loss_with(near & earlier, block)
        # It learns to be wrong as soon as it sees more than it should.
        wrong = block.where(positions[start:] == positions[-1], MASK_TOKEN)
        if self.window:
            loss += loss_with(earlier, wrong)
        if self.is_causal:
            loss += loss_with(near, wrong)
        return loss
