"""The options of a target, as SGLang resolves them on an H100."""

import pytest

import sglang_compat as sc
from sglang_compat._model import safe_options
from sglang_compat._model.parallel import Layout
from sglang_compat._runtime.resolution import lookup_in
from sglang_compat._target.target_options import refuse_unsupported, target_options
from tests.models import saved

pytestmark = [pytest.mark.target, pytest.mark.runs]


def fuses(args):
    return bool(sc.resolved(args, "enable_flashinfer_allreduce_fusion"))


def test_the_all_reduce_fusion_that_sglang_turns_on_is_off():
    from sglang.srt.server_args import ServerArgs

    path = saved("Glm4Moe", weights=False)
    if not fuses(ServerArgs(model_path=path, tp_size=2)):
        pytest.skip("this release does not turn it on by itself here")
    options = target_options({"model_path": path}, Layout((0, 1), 0), None, (), True)
    args = ServerArgs(**options.translation.kwargs)
    safe_options.keep_fusion_off(args)
    assert not fuses(args)
    assert args.disable_custom_all_reduce


def test_float32_is_refused_where_the_gpus_attention_cannot_run_it():
    from sglang.srt.server_args import ServerArgs

    def check(**given):
        given["model_path"] = saved()
        options = target_options(given, Layout((0,), 0), None, (), True)
        args = ServerArgs(**options.translation.kwargs)
        if hasattr(args, "resolve_once"):
            args.resolve_once()
        refuse_unsupported(lookup_in(args), set_by_sglang=True)
        return sc.resolved(args, "dtype")

    with pytest.raises(sc.UnsupportedError, match=r"float32.*Give dtype='bfloat16'"):
        check()
    assert check(dtype="bfloat16") == "bfloat16"
    assert check(attention_backend="triton") == "float32"
