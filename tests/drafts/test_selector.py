"""An update chooses its models with either name of the field, on a release that has neither."""

import pytest
import safetensors.torch

import sglang_compat as sc
from sglang_compat._releases import changes
from tests.drafts import serving, toys


@pytest.mark.slow
@pytest.mark.skipif(not sc.get_release().has(changes.CAPTURE_SERVER), reason="it has no layer")
def test_the_layer_chooses_the_models():
    name = "fc.weight"  # only the draft has it
    trained = safetensors.torch.load_file(f"{toys.eagle3()}/model.safetensors")[name]
    with serving.engine(serving.options(toys.target(), toys.eagle3())) as engine:
        server = sc.connect(engine)

        def accept_length():
            return serving.accept_length(serving.generate(server, toys.prompts()))

        server.update_weights_from_tensor([(name, -trained)], selector="draft")
        assert accept_length() < serving.BEST - 1
        for only_the_target in ({"selector": "target"}, {"disable_draft_model": True}):
            with pytest.raises(sc.CompatError, match=name):
                server.update_weights_from_tensor([(name, trained)], **only_the_target)
        server.update_weights_from_tensor([(name, trained)], selector="all")
        assert accept_length() == serving.BEST
