"""An update changes the one model that it is for. Replies show the target, and speed the draft."""

from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import torch

import sglang_compat as sc
from examples import rollout
from tests.drafts import serving, toy_target, toys
from tests.drafts.serving import BEST
from tests.servers.extensions import Extension
from tests.servers.policies import buckets

pytestmark = pytest.mark.on("0.5.9", "0.5.14", "newest")
HEAD = "lm_head.weight"
FILE = "model.safetensors"


def weights_of(folder):
    return safetensors.torch.load(Path(folder, FILE).read_bytes())


def with_weights(folder, weights, **config):
    copy = toys.edited(folder, **config)
    safetensors.torch.save_file(weights, Path(copy, FILE), {"format": "pt"})
    return copy


def untrained(folder):
    noise = torch.Generator().manual_seed(0)
    return {
        name: 0.1 * torch.randn(t.shape, generator=noise) if t.is_floating_point() else t
        for name, t in weights_of(folder).items()
    }


@contextmanager
def served(draft, algorithm="EAGLE3", **changes):
    options = serving.options(toys.target(), draft, algorithm, **changes)
    with serving.engine({**options, "worker_extension": Extension}) as engine:
        yield sc.connect(engine, timeout=120)


def measured(server):
    """The accept length, and whether the target has written what it should."""
    (prompt,) = toys.prompts(1)
    replies = serving.generate(server, [prompt], tokens=9)
    text = toy_target.texts(1, len(prompt) + 9, seed=1)[0].tolist()
    return serving.accept_length(replies), prompt + replies[0]["output_ids"] == text


def is_slow_but_right(server):
    length, is_right = measured(server)
    return length < 1.5 and is_right


@pytest.fixture(scope="class")
def started():
    with served(toys.eagle3()) as server:
        yield server


class TestEagle3:
    @pytest.fixture
    def server(self, started):
        yield started
        started.cancel_weight_update()
        started.update_weights_from_disk(toys.eagle3(), model="draft")
        started.update_weights_from_disk(toys.target())

    @pytest.mark.parametrize("route", ["tensor", "disk", "extension"])
    def test_a_drafts_update_changes_its_accept_length_and_no_reply(self, server, route):
        def update(folder):
            if route == "tensor":
                with server.weight_update():
                    for bucket in buckets(weights_of(folder), 2):
                        server.update_weights_from_tensor(bucket, model="draft")
            elif route == "disk":
                server.update_weights_from_disk(folder, model="draft")
            else:
                server.call_workers("pull", Path(folder, FILE), model="draft")

        # The draft shares the target's embedding, and a trainer's checkpoint may hold one.
        weights = {**untrained(toys.eagle3()), "embed_tokens.weight": torch.ones(64, 64)}
        update(with_weights(toys.eagle3(), weights))
        assert is_slow_but_right(server)
        update(toys.eagle3())
        assert measured(server) == (BEST, True)
        assert server.info()["model_path"] == toys.target()

    @pytest.mark.parametrize("route", ["tensor", "disk", "plain HTTP"])
    def test_a_targets_update_leaves_the_draft(self, server, route):
        """Both have an `lm_head.weight` and a `norm.weight`."""

        def update(folder):
            if route == "tensor":
                server.update_weights_from_tensor(weights_of(folder))
            elif route == "disk":
                server.update_weights_from_disk(folder)
            else:
                server.request("/update_weights_from_disk", {"model_path": folder})

        update(with_weights(toys.target(), untrained(toys.target())))
        assert not measured(server)[1]
        update(toys.target())
        assert measured(server) == (BEST, True)

    def test_weights_for_the_wrong_model_are_refused(self, server):
        draft, target = untrained(toys.eagle3()), untrained(toys.target())
        cases = [
            ("draft", {n: t for n, t in target.items() if ".layers.3." in n}, "model='target'"),
            ("target", {n: t for n, t in draft.items() if n != HEAD}, "model='draft'"),
            ("draft", {HEAD: target[HEAD]}, "has the shape"),
            ("draft", {**draft, "d2t": draft["d2t"] + 1}, "d2t differs"),
        ]
        for model, weights, text in cases:
            with pytest.raises(sc.RequestRefusedError, match=text):
                server.update_weights_from_tensor(weights, model=model)
        del draft["fc.weight"]
        with pytest.raises(sc.RequestRefusedError, match=r"lacks the weight fc\.weight"):
            server.update_weights_from_disk(with_weights(toys.eagle3(), draft), model="draft")
        assert measured(server) == (BEST, True)

    def test_a_whole_target_does_not_mend_half_a_draft(self, server):
        server.begin_weight_update()
        server.update_weights_from_tensor(buckets(untrained(toys.eagle3()), 2)[0], model="draft")
        server.cancel_weight_update()
        server.update_weights_from_disk(toys.target())
        with pytest.raises(sc.RequestRefusedError, match=r"partly changed.*the draft's"):
            measured(server)
        server.update_weights_from_disk(toys.eagle3(), model="draft")
        assert measured(server) == (BEST, True)

    def test_a_broadcast_reaches_the_model_that_it_names(self, server, monkeypatch):
        to_draft = partial(server.update_weights_from_distributed, model="draft")
        with rollout.update_group(server, "both") as broadcast:
            with monkeypatch.context() as patch:
                patch.setattr(server, "update_weights_from_distributed", to_draft)
                broadcast(untrained(toys.eagle3()))
                assert is_slow_but_right(server)
                broadcast(weights_of(toys.eagle3()))
            broadcast(weights_of(toys.target()))
            assert measured(server) == (BEST, True)


@pytest.mark.slow
@pytest.mark.on("0.5.14", "newest")
def test_dflash():
    with served(with_weights(toys.dflash(), untrained(toys.dflash())), "DFLASH") as server:
        assert is_slow_but_right(server)
        server.update_weights_from_tensor(weights_of(toys.dflash()), model="draft")
        assert measured(server) == (BEST, True)
        server.update_weights_from_tensor(untrained(toys.target()))
        assert not measured(server)[1]
        server.update_weights_from_disk(toys.target())
        assert measured(server) == (BEST, True)


@pytest.mark.slow
def test_a_head_that_is_cut_from_the_targets_follows_it(tmp_path):
    """With a head of zeros, both models always choose token 0."""
    layer = {
        name.removeprefix("model."): tensor
        for name, tensor in untrained(toys.target()).items()
        if ".layers.0." in name and "input_layernorm" not in name
    }
    weights = {**layer, "fc.weight": torch.eye(64, 128)}
    config = {"architectures": ["LlamaForCausalLMEagle"], "num_hidden_layers": 1}
    torch.save(list(range(32)), tmp_path / "map.pt")
    options = {"speculative_algorithm": "EAGLE", "speculative_token_map": str(tmp_path / "map.pt")}
    with served(with_weights(toys.target(), weights, **config), **options) as server:
        assert is_slow_but_right(server)
        server.update_weights_from_tensor({HEAD: torch.zeros(64, 64)})
        assert measured(server) == (BEST, False)
