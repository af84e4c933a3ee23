"""The last layer, logits of chosen tokens, and the head's weight."""

import inspect

import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from sglang_compat._model.adapters.prefill import Head
from sglang_compat._target import logits
from tests import models
from tests.models import CPU, DEPTH, VOCABULARY, distance, runner_of, saved, token_ids
from tests.ranks import on_ranks

pytestmark = [pytest.mark.target, pytest.mark.runs]
LAST = DEPTH - 1
IDS = token_ids(3, 9)
MASK = torch.tensor([[1] * 9, [0] * 4 + [1] * 5, [0] * 9])
CHOSEN = torch.tensor([249, 0, 17, 130, 17, 128, 127])


def test_the_signature_of_capture():
    parameters = inspect.signature(sc.Target.capture).parameters.values()
    untyped = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    assert (
        str(untyped)
        == "(self, input_ids, attention_mask=None, *, logits=False, vocabulary=None, pixel_values=None, image_grid_thw=None)"
    )


@pytest.mark.parametrize(
    ("architecture", "layers"), [("Llama", [LAST]), ("Qwen3Moe", [LAST, 2, LAST - 1])]
)
def test_the_last_layer(load, architecture, layers):
    path = saved(architecture)
    with pytest.warns(sc.CompatWarning, match="last layer"):
        target = load(path, layers=layers)
    assert distance(path, layers, target.capture(IDS, MASK, logits=True), IDS, MASK) < 1e-4
    with pytest.raises(sc.UnsupportedError, match="layers below 7"):
        _ = target.serving_layers


def test_chosen_logits_never_score_the_whole_vocabulary(load, monkeypatch):
    target, widths = load(), []
    processor = runner_of(target).model.logits_processor

    def watched(states, *args, original=processor._get_logits, **kwargs):
        scores = original(states, *args, **kwargs)
        widths.append(tuple(scores.shape))
        return scores

    monkeypatch.setattr(processor, "_get_logits", watched)
    for least_bytes in (4 << 20, 1500):  # one block, and several in each direction
        monkeypatch.setattr(logits, "_LEAST_BYTES", least_bytes)
        widths.clear()
        out = target.capture(IDS, MASK, vocabulary=CHOSEN.int())
        assert out.logits.shape == (3, 9, len(CHOSEN))
        assert distance(saved(), target.layers, out, IDS, MASK, CHOSEN) < 1e-4
        _, *ours = widths  # SGLang itself scores each sequence's last token
        assert sum(rows * columns for rows, columns in ours) == MASK.sum() * len(CHOSEN)
    assert len(ours) > 4
    repeated = torch.arange(VOCABULARY).repeat(2)
    out = target.capture(IDS, vocabulary=repeated)
    assert distance(saved(), target.layers, out, IDS, None, repeated) < 1e-4


def test_chosen_logits_keep_the_scale_and_work_with_any_head(load, monkeypatch):
    target = load()
    runner_of(target).model.logits_processor.logit_scale = 0.5
    for is_plain in (True, False):
        monkeypatch.setattr(Head, "scores_each_token_alone", is_plain)
        out = target.capture(IDS, MASK, vocabulary=CHOSEN)
        unscaled = out._replace(logits=2 * out.logits)
        assert distance(saved(), target.layers, unscaled, IDS, MASK, CHOSEN) < 1e-4


def test_a_bad_vocabulary_is_refused(load):
    target = load()
    for vocabulary, message in (
        ([1, 2], "must be a tensor"),
        (torch.ones(VOCABULARY, dtype=torch.bool), "is a mask"),
        (torch.tensor([1.0]), "integer token ids"),
        (torch.tensor([[1]]), "one dimension"),
        (CHOSEN[:0], "one or more"),
        (torch.tensor([4, VOCABULARY]), "contains 250"),
        (torch.tensor([-1, 4]), "contains -1"),
    ):
        with pytest.raises(sc.CompatError, match=message):
            target.capture(IDS, vocabulary=vocabulary)
    target.head_weight().zero_()
    assert torch.equal(target.head_weight(), models.reference(saved()).lm_head.weight)


def test_all_of_them_under_tensor_parallelism(tmp_path):
    paths = [saved(), saved("Qwen3", tie_word_embeddings=True)]

    def work(rank):
        for path in paths:
            with sc.load_target(path, tp_group=dist.group.WORLD, layers=[2, LAST], **CPU) as target:
                for chosen in (CHOSEN, CHOSEN[1:3]):  # one rank holds none of the second
                    out = target.capture(IDS, MASK, vocabulary=chosen)
                    assert distance(path, [2, LAST], out, IDS, MASK, chosen) < 1e-4
                assert torch.equal(target.head_weight(), models.reference(path).lm_head.weight)
                with pytest.raises(sc.CompatError, match="different batches"):
                    target.capture(IDS, vocabulary=CHOSEN.roll(rank))
                with pytest.raises(sc.CompatError, match="different calls"):
                    (target.head_weight, target.embedding_weight)[rank]()

    on_ranks(2, work, tmp_path)
