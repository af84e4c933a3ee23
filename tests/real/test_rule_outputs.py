"""What the rules and the fixes write, given to the real constructor and the real parser."""

import importlib
import inspect
import runpy
import shlex

import pytest
from sglang.srt import server_args as real

import sglang_compat as sc
from sglang_compat._cli import main
from tests.real.test_catalogue import real_parser
from tests.translated import refusal_by_sglang, refused_rewrites, translations


def parsed(argv):
    """The keywords that SGLang's own command line hands to the constructor."""
    return with_short_names(vars(real_parser().parse_args(argv)))


def with_short_names(namespace):
    long_names = {
        "tp_size": "tensor",
        "dp_size": "data",
        "ep_size": "expert",
        "pp_size": "pipeline",
    }
    for field, word in long_names.items():
        namespace.setdefault(field, namespace.get(f"{word}_parallel_size"))
    return namespace


@pytest.mark.runs
def test_the_real_constructor_takes_every_output():
    results = list(translations("dummy"))
    assert len(results) > 300
    signature = inspect.signature(real.ServerArgs)
    for result in results:
        signature.bind(**result.kwargs)
    # With the model "dummy", SGLang runs only its first checks. tests/probed runs all of them.
    if sc.get_release().since("0.5.4"):
        assert refused_rewrites(results) == {}


def test_the_check_of_outputs_sees_what_sglang_refuses_only_while_resolving():
    if not hasattr(real.ServerArgs, "resolve_once"):
        pytest.skip("this release resolves in its constructor")
    options = {"model_path": "dummy", "return_hidden_states_mode": "no such mode"}
    real.ServerArgs(**options)
    assert "return_hidden_states_mode" in refusal_by_sglang(options, {})


def test_the_real_parser_reads_every_output_back():
    release, count = sc.get_release(), 0
    for result in translations("dummy"):
        try:
            argv = result.argv
        except sc.UnsupportedError:
            continue
        namespace, count = parsed(argv), count + 1
        for name in result.kwargs.keys() & release.flags_of.keys():
            assert namespace[name] == result.kwargs[name], argv
    assert count > 300


OLD_FLAGS = (
    "--tp 4 --dp-size 4 --enable-dp-attention --cuda-graph-max-bs 16 --max-loras-per-batch 2"
)
NEW_FLAGS = "--tp 4 --attn-dp-size 4 --cuda-graph-max-bs-decode 16 --max-device-loras=2"
OTHERS = (
    "--disable-cuda-graph --max-total-tokens 4Ki --enable-flashinfer-trtllm-moe --show-time-cost"
)


def assert_meaning(namespace):
    def value(*names):
        return next(namespace[name] for name in names if name in sc.get_release())

    width = (
        namespace["dp_size"] if namespace.get("enable_dp_attention") else namespace["attn_dp_size"]
    )
    assert (width, namespace["tp_size"]) == (4, 4)
    assert value("cuda_graph_max_bs", "cuda_graph_max_bs_decode") == 16
    assert value("max_loras_per_batch", "max_device_loras") == 2
    assert namespace.get("disable_cuda_graph") or namespace["disable_decode_cuda_graph"]
    assert namespace["max_total_tokens"] == 4096
    assert (
        namespace.get("enable_flashinfer_trtllm_moe")
        or namespace["moe_runner_backend"] == "flashinfer_trtllm"
    )


@pytest.mark.parametrize("flags", [OLD_FLAGS, NEW_FLAGS])
def test_a_fixed_script_is_parsed_with_its_meaning(flags, tmp_path):
    script = tmp_path / "serve.sh"
    script.write_text(f"python -m sglang.launch_server --model-path m {flags} \\\n  {OTHERS}\n")
    assert main(["check", "--fix", str(script)]) == 0
    words = shlex.split(script.read_text().replace("\\\n", ""))
    assert_meaning(parsed(words[3:]))


def config_loader():
    if "--config" not in sc.get_release().table("flags"):
        pytest.skip("this release has no --config")
    for module in ("server_args_config_parser", "utils.server_args_config_parser"):
        if importlib.util.find_spec(f"sglang.srt.{module}"):
            return importlib.import_module(f"sglang.srt.{module}").ConfigArgumentMerger
    raise AssertionError("the config loader has moved")


@pytest.mark.parametrize("flags", [OLD_FLAGS, NEW_FLAGS])
def test_a_fixed_config_is_loaded_with_its_meaning(flags, tmp_path, monkeypatch):
    config_loader()
    config = tmp_path / "serve.yaml"
    entries = (
        f"{item.replace('=', ' ').strip()} true".split()[:2]
        for item in f"{flags} {OTHERS}".split("--")[1:]
    )
    config.write_text(
        "".join(f"{key.replace('tp', 'tp-size')}: {value}\n" for key, value in entries)
    )
    assert main(["check", "--fix", str(config)]) == 0
    monkeypatch.setattr(real.ServerArgs, "from_cli_args", lambda namespace: namespace)
    namespace = real.prepare_server_args(["--model-path=m", "--config", str(config)])
    assert_meaning(with_short_names(vars(namespace)))


def test_the_keys_that_we_write_in_configs_are_those_that_the_loader_takes():
    release, loader = sc.get_release(), config_loader()
    if not release.since("0.5.8"):
        pytest.skip("this loader takes every flag")
    loader, flags = loader(real_parser()), release.table("flags")

    def taken(flag):
        key = flag[2:].replace("-", "_")
        is_switch = flags[flag].get("nargs") == 0
        return key not in loader.unsupported_actions and (
            key in loader.store_true_actions or not is_switch
        )

    real_keys = {flag for names in release.flags_of.values() for flag in names if taken(flag)}
    assert {
        flag for names in release.in_config_file.flags_of.values() for flag in names
    } == real_keys


def test_fixed_imports_import(tmp_path):
    script = tmp_path / "trainer.py"
    script.write_text(
        "from sglang.srt.distributed import get_pp_group\n"
        "from sglang.srt.model_executor.model_runner import LocalSerializedTensor\n"
        "from sglang.srt.patch_torch import monkey_patch_torch_reductions\n"
        "from sglang.srt.utils import set_prometheus_multiproc_dir\n"
        "from sglang.srt.utils.common import broadcast_pyobj\n"
        "from sglang.srt.utils.process_group import init_custom_process_group\n"
    )
    assert main(["check", "--fix", str(script)]) == 0
    names = runpy.run_path(str(script))
    assert sum(callable(names[name]) for name in names if not name.startswith("__")) == 6
