"""What `capture` returns, against Transformers."""

import pytest
import torch

import sglang_compat as sc
from tests import models
from tests.models import CPU, HIDDEN, distance, runner_of, saved, token_ids
from tests.samples import SPECFORGE

pytestmark = [pytest.mark.target, pytest.mark.runs]


def model_of(target):
    return runner_of(target).model


def test_specforge_options_build_a_target_that_matches_transformers():
    ids = token_ids(3, 20)
    with sc.load_target(saved(), written_for="0.5.9", **{**SPECFORGE, **CPU}) as target:
        out = target.capture(ids, logits=True)
        assert type(model_of(target)).__module__ == "sglang.srt.models.llama"
        assert target.layers == [1, 3, 4]
        assert target.config.hidden_size == HIDDEN
    assert distance(saved(), [1, 3, 4], out, ids) < 1e-4
    assert distance(saved(), [1, 3, 5], out, ids) > 0.1  # a wrong layer would not pass


@pytest.mark.parametrize(
    ("architecture", "how", "layers"),
    [
        ("Qwen2", {"method": "dspark", "layers": [6, 0, 3]}, [6, 0, 3]),
        ("Qwen3", {"method": "dflash", "num_draft_layers": 3}, [1, 3, 5]),
        ("Qwen3", {"method": "dflash", "num_draft_layers": 1}, [4]),
        ("Qwen3Moe", {"layers": (4, 1)}, [4, 1]),
        ("Qwen3Moe", {"method": "dflash", "layers": [0, 6, 2]}, [0, 6, 2]),
    ],
)
def test_architectures_and_methods(load, architecture, how, layers):
    path, ids = saved(architecture), token_ids(2, 12)
    target = load(path, **how)
    assert target.layers == layers
    assert type(model_of(target)).__module__.startswith("sglang.srt.models.qwen")
    assert distance(path, layers, target.capture(ids, logits=True), ids) < 1e-4
    expected = models.reference(path).get_input_embeddings().weight
    assert torch.equal(target.embedding_weight(), expected)


def test_bfloat16(load):
    ids = token_ids(2, 8)
    out = load(dtype="bf16").capture(ids, logits=True)
    assert {tensor.dtype for tensor in out} == {torch.bfloat16}
    assert 0 < distance(saved(), [1, 3, 4], out, ids) < 0.5


@pytest.mark.on("0.5.4", "newest")
def test_a_pretrained_model(load):
    import transformers

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(["Paris is the capital of", "Hello"], padding=True, return_tensors="pt")
    target = load(name)
    out = target.capture(batch.input_ids, batch.attention_mask, logits=True)
    # Its residual stream reaches tens of thousands, so the bound is relative.
    assert (
        distance(name, target.layers, out, batch.input_ids, batch.attention_mask)
        < 1e-6 * out.aux.abs().max()
    )
    assert tokenizer.decode(out.logits[0, -1].argmax()) == " France"


class TestOneTarget:
    @pytest.fixture(scope="class")
    @staticmethod
    def target():
        options = {**CPU, "max_total_tokens": 64, "max_running_requests": 3}
        with sc.load_target(saved(), layers=[5, 2], **options) as target:
            yield target

    def check(self, target, ids, mask=None):
        assert distance(saved(), [5, 2], target.capture(ids, mask, logits=True), ids, mask) < 1e-4

    @pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.int32, torch.float32])
    def test_padding(self, target, dtype):
        rows = ["111111", "111000", "000111", "000010", "000000", "011100"]
        mask = torch.tensor([[int(bit) for bit in row] for row in rows])
        ids = token_ids(6, 6).masked_fill(mask == 0, -100)
        self.check(target, ids, mask.to(dtype))

    def test_odd_shapes_and_layouts(self, target):
        self.check(target, token_ids(1, 1))
        self.check(target, token_ids(5, 4).T.int())
        self.check(target, token_ids(2, 3), torch.zeros(2, 3))
        assert target.capture(token_ids(0, 3)).aux.shape == (0, 3, 2 * HIDDEN)

    def test_a_batch_larger_than_the_pools_takes_several_passes(self, target):
        runner = runner_of(target)
        before = runner.forward_pass_id
        self.check(target, token_ids(5, 30))
        self.check(target, token_ids(7, 2))
        self.check(target, token_ids(1, 64))
        assert runner.forward_pass_id - before == 3 + 3 + 1

    def test_pads_and_unwanted_logits_are_never_computed(self, target, monkeypatch):
        processor, computed = model_of(target).logits_processor, []
        original = processor._get_logits
        monkeypatch.setattr(
            processor,
            "_get_logits",
            lambda h, *a, **k: computed.append(len(h)) or original(h, *a, **k),
        )
        ids, mask = token_ids(2, 10), torch.arange(10) < torch.tensor([[4], [3]])
        assert target.capture(ids, mask).logits is None
        target.capture(ids, mask, logits=True)
        assert computed == [2, 2, 7]  # SGLang itself scores each sequence's last token

    def test_outputs_outlive_the_next_call_and_feed_a_backward_pass(self, target):
        ids = token_ids(2, 9)
        with torch.inference_mode(), torch.autocast("cpu"):
            first = target.capture(ids, logits=True)
        target.capture(token_ids(2, 9, seed=1), logits=True)
        target.embedding_weight().zero_()
        assert distance(saved(), [5, 2], first, ids) < 1e-4
        self.check(target, ids)
        for tensor in first:
            head = torch.nn.Linear(tensor.shape[-1], 1)
            head(tensor).sum().backward()
            assert not tensor.requires_grad
            assert head.weight.grad.any()

    @pytest.mark.parametrize(
        ("ids", "mask", "message"),
        [
            (torch.tensor([[1, 250]]), None, "contains 250, outside the vocabulary"),
            (torch.tensor([[1, 2], [-1, 2]]), None, "Row 1 of input_ids contains -1"),
            (torch.tensor([1, 2]), None, r"Give \[batch, sequence\]"),
            (torch.tensor([[1.0]]), None, "integer token ids"),
            ([[1, 2]], None, "must be a tensor"),
            (token_ids(1, 3), torch.ones(1, 4), r"shape \[1, 3\]"),
            (token_ids(1, 3), torch.tensor([[1, 0, 1]]), "a 0 between two 1s"),
            (token_ids(1, 3), torch.tensor([[1, 1, 2]]), "other than 0 and 1"),
            (token_ids(1, 65), None, "65 tokens, but max_total_tokens allows 64"),
            (token_ids(1, 300), None, "context_length allows 256"),
        ],
    )
    def test_bad_input_is_refused_and_the_next_call_works(self, target, ids, mask, message):
        with pytest.raises(sc.CompatError, match=message):
            target.capture(ids, mask)
        self.check(target, token_ids(1, 4))

    def test_the_pools_are_released_after_a_failed_pass(self, target):
        def fail(*_):
            raise MemoryError

        hook = model_of(target).model.layers[3].register_forward_pre_hook(fail)
        for _ in range(3):
            with pytest.raises(MemoryError):
                target.capture(token_ids(3, 20))
        hook.remove()
        self.check(target, token_ids(1, 64))

    @pytest.mark.on("0.5.4", "0.5.14", "newest")
    def test_memory_is_flat(self, target):
        import gc

        import psutil

        def after(calls):
            for call in range(calls):
                target.capture(token_ids(1, 32 + call % 32), logits=True)
            gc.collect()
            return psutil.Process().memory_info().rss, len(gc.get_objects())

        (memory, objects), (later_memory, later_objects) = after(64), after(500)
        # Keeping the outputs would take over 40 MB, and keeping one object a call 500 objects.
        assert later_memory - memory < 8e6
        assert later_objects - objects < 250


@pytest.mark.parametrize(
    ("dtype", "value", "remedy"),
    [("float16", 1e5, "bfloat16"), ("float32", torch.nan, "checkpoint")],
)
def test_states_that_are_not_finite_raise(load, tmp_path, dtype, value, remedy):
    embedding = "model.embed_tokens.weight"
    path = models.damaged(saved(), tmp_path, lambda weights: weights[embedding][249].fill_(value))
    target = load(path, dtype=dtype)
    ids, mask = torch.tensor([[5, 6, 7], [0, 249, 7]]), torch.tensor([[1, 1, 1], [0, 1, 1]])
    with pytest.raises(sc.CompatError, match=f"Row 1 has NaN .* aux, .* position 1.*{remedy}"):
        target.capture(ids, mask)
    assert target.capture(ids[:1], logits=True).logits.isfinite().all()
    runner_of(target).model.lm_head.weight.data[3] = torch.nan
    with pytest.raises(sc.CompatError, match="Row 0 has NaN or infinity in logits"):
        target.capture(ids[:1], logits=True)
