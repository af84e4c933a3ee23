import codecs
import shlex

import pytest

import sglang_compat as sc
from sglang_compat._options.translation.argv_out import no_flag


def translated(line, release="1.0.1", **how):
    return sc.translate(argv=shlex.split(line), release=release, **how)


@pytest.mark.parametrize(
    ("line", "kwargs"),
    [
        (
            "--model m --tp 2 --mem-frac=0.8",
            {"model_path": "m", "tp_size": 2, "mem_fraction_static": 0.8},
        ),
        ("--tensor-parallel-size=8 --dp 2", {"tp_size": 8, "dp_size": 2}),
        ("--chunked-prefill-size -1", {"chunked_prefill_size": -1}),
        ("--cuda-graph-bs 1 2 4", {"cuda_graph_bs_decode": [1, 2, 4]}),
        ("--piecewise-cuda-graph-tokens [1,2]", {"cuda_graph_bs_prefill": [1, 2]}),
        ("--piecewise-cuda-graph-tokens 8", {"cuda_graph_bs_prefill": [8]}),
        (
            """--cuda-graph-config '{"decode": {"max_bs": 8}}'""",
            {"cuda_graph_config": {"decode": {"max_bs": 8}}},
        ),
        (
            "--max-total-tokens 1.5k --context-length 4Ki",
            {"max_total_tokens": 1500, "context_length": 4096},
        ),
        ("--port 1 --port 2", {"port": 2}),
        ("--served-model-name=-a=b --host ''", {"served_model_name": "-a=b", "host": ""}),
        ("--no-enable-tf32-matmul", {"enable_tf32_matmul": False}),
        ("--enable-strict-thinking false", {"enable_strict_thinking": False}),
        ("--enable-flashinfer-cutedsl-moe", {"moe_runner_backend": "flashinfer_cutedsl"}),
        ("--monokernel-backend amd", {"enable_amd_monokernel": True}),
        ("--dtype BF16", {"dtype": "bfloat16"}),
        (
            "--max-total-tokens 1.23456k --context-length 2Mi",
            {"max_total_tokens": 1234, "context_length": 2 * 1024**2},
        ),
        ("--max-total-tokens 3M", {"max_total_tokens": 3_000_000}),
    ],
)
def test_flags_as_people_type_them(line, kwargs):
    result = translated(line)
    assert result.kwargs == kwargs
    assert sc.translate(argv=result.argv, release="1.0.1").kwargs == kwargs


@pytest.mark.parametrize(
    ("line", "release", "expected"),
    [
        ("--tp 8 --dp 4 --enable-dp-attention", "1.0.1", "--tp-size 8 --attn-dp-size 4"),
        ("--attn-dp-size 4", "0.5.21", "--dp-size 4 --enable-dp-attention"),
        ("--disable-cuda-graph", "0.5.23", "--disable-cuda-graph"),
        (
            "--disable-cuda-graph",
            "1.0.1",
            "--disable-decode-cuda-graph --disable-prefill-cuda-graph",
        ),
        ("--cuda-graph-bs-prefill 1 2", "0.5.7", "--piecewise-cuda-graph-tokens '[1, 2]'"),
        ("--cuda-graph-bs-prefill 1 2", "0.5.8", "--piecewise-cuda-graph-tokens 1 2"),
        (
            "--enable-hicache --context-length 1k",
            "0.5.9",
            "--enable-hierarchical-cache --context-length 1000",
        ),
        ("--disable-prefill-cuda-graph", "0.5.9", ""),
    ],
)
def test_flags_are_written_in_full_for_the_release(line, release, expected):
    assert shlex.join(translated(line, release).argv) == expected


def test_overridden_and_respelt_flags_are_recorded():
    assert [c.old for c in translated("--port 1 --port 2").changes] == [{"port": 1}]
    assert [c.old for c in translated("--disable-cuda-graph").changes] == [
        {"disable_cuda_graph": True}
    ]


def test_a_path_object_gives_its_path_and_not_its_text():
    class Folder:
        def __fspath__(self):
            return "/models/m"

    result = sc.translate(argv=["--model-path", Folder()], release="1.0.1")
    assert result.kwargs == {"model_path": "/models/m"}


def test_a_flag_that_is_ignored_still_takes_its_value():
    line = "--num-continuous-decode-steps 2 --tp 2"
    assert sc.get_release("1.0.1").table("flags")[line.split()[0]].get("nargs") is None
    assert translated(line, written_for="1.0.1").argv == ["--tp-size", "2"]


def test_prefixes_resolve_against_written_for():
    assert translated("--pp 2", "0.5.9", written_for="0.5.3").kwargs["pp_size"] == 2
    with pytest.raises(sc.CompatError, match=r"--pp-size.*write it in full"):
        translated("--pp 2", "0.5.9")


@pytest.mark.parametrize(
    ("line", "kind", "message"),
    [
        ("--reasoning_parser qwen3", "unknown", "Did you mean --reasoning-parser?"),
        ("--tp two", "invalid", "--tp-size is not valid: it takes a whole number"),
        ("--tp", "invalid", "got 0 values"),
        ("--cuda-graph-bs-decode", "invalid", "it takes a list"),
        ("--context-length 4x", "invalid", "such as 4096, 4k or 4Ki"),
        ("--mem-fraction-static half", "invalid", "it takes a number"),
        ("--enable-strict-thinking yes", "invalid", "true or false"),
        ("--paged-experts-num-resident all", "invalid", "a whole number or auto"),
        ("--trust-remote-code true", "invalid", "takes no value"),
        ("--cuda-graph-config {", "invalid", "it takes JSON"),
        ("model --tp 2", "invalid", "is not a flag"),
        ("--cuda-graph-max-bs 8 --cuda-graph-max-bs-decode 16", "conflict", "Keep one"),
    ],
)
def test_bad_flags(line, kind, message):
    with pytest.raises(sc.CompatError) as caught:
        translated(line)
    assert [problem.kind for problem in caught.value.problems] == [kind]
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "kwargs",
    [{"enable_multimodal": False}, {"custom_sigquit_handler": print}, {"cuda_graph_bs": []}],
)
def test_a_setting_that_no_flag_states_fails_only_when_flags_are_asked_for(kwargs):
    result = sc.translate(kwargs, release="1.0.1")
    with pytest.raises(sc.UnsupportedError, match="No flag"):
        _ = result.argv


def test_a_missing_flag_names_the_releases_that_have_one():
    problem = no_flag("max_device_loras", 2, sc.get_release("0.5.9"))
    assert "A flag can set it on 1.0.1 and later." in problem.message


def test_auto_is_none_for_a_flag_that_takes_a_number_or_auto():
    name = "paged_experts_num_resident"
    assert translated("--paged-experts-num-resident auto").kwargs == {name: None}
    assert translated("--paged-experts-num-resident 4").kwargs == {name: 4}


def test_sglangs_own_config_object_is_written_as_json():
    class CudaGraphConfig:
        def to_dict(self):
            return {"decode": {"max_bs": 8}}

    result = sc.translate({"cuda_graph_config": CudaGraphConfig()}, release="1.0.1")
    assert result.argv == ["--cuda-graph-config", '{"decode": {"max_bs": 8}}']


def test_a_list_of_booleans_has_no_flag():
    result = sc.translate({"patch": [True]}, release="1.0.1", passthrough=["patch"])
    with pytest.raises(sc.UnsupportedError, match="No flag"):
        _ = result.argv


def test_passthrough_flags_come_out_as_they_went_in():
    line = "--enable-spec-capture --spec-capture-aux-layer-ids 1 9 --x=-y"
    names = ["--enable-spec-capture", "spec_capture_aux_layer_ids", "x"]
    assert translated(f"--tp 2 {line}", passthrough=names).argv == ["--tp-size", "2", *line.split()]
    result = sc.translate(
        {"a": True, "b": [1, 2], "c": None}, release="0.5.9", passthrough=["a", "b", "c"]
    )
    assert result.argv == ["--a", "--b", "1", "2"]


YAML = "tp-size: 4\ndp_size:\t4\nenable-dp-attention: true\nlog-requests: false\nport: null\ncuda-graph-bs: [1, 2]\n"
JSON = '{"tp-size": 4, "dp_size": 4, "enable-dp-attention": true, "cuda-graph-bs": [1, 2]}'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", YAML.encode()),
        ("a.yml", codecs.BOM_UTF8 + YAML.replace("\n", " \r\n").encode()),
        ("a.json", JSON.encode()),
    ],
)
def test_a_config_is_expanded_and_the_command_line_wins(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    result = sc.translate(argv=["--tp", 8, "--config", tmp_path / name], release="1.0.1")
    assert result.kwargs == {"tp_size": 8, "attn_dp_size": 4, "cuda_graph_bs_decode": [1, 2]}


@pytest.mark.parametrize(
    ("name", "content", "kwargs"),
    [
        ("a.yaml", "# nothing\n", {}),
        ("a.yaml", "patch: true\n", {"patch": True}),
        ("a.yaml", "patch: false\n", {"patch": "false"}),
        ("a.yaml", "patch: 3\n", {"patch": "3"}),
        ("a.yaml", "enable-flashinfer-cutedsl-moe: false\n", {}),
        ("a.yaml", "enable-tf32-matmul: false\n", {"enable_tf32_matmul": False}),
        ("a.yaml", "enable-strict-thinking: false\n", {"enable_strict_thinking": False}),
        ("a.yaml", "fp8_gemm_runner_backend: triton\n", {"fp8_gemm_runner_backend": "triton"}),
        ("a.JSON", '{"served-model-name": 1e2}', {"served_model_name": "100.0"}),
    ],
)
def test_what_a_config_entry_means(tmp_path, name, content, kwargs):
    (tmp_path / name).write_text(content)
    result = sc.translate(
        argv=["--config", tmp_path / name], release="1.0.1", passthrough=["patch"]
    )
    assert result.kwargs == kwargs


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        ("- a\n", "one mapping"),
        ("a\0:\0 \0001\0", "save it as UTF-8"),
        ("tp-size: 2\napi-key: hunter2é\n", r"line 2\): it is not valid UTF-8"),
        ("api-key: 'hunter2\n", "not valid YAML"),
        ("a: &a [*a]\n", "over the limits"),
        ("a: !!python/object:os.system {}\n", "not valid YAML"),
        ("tp-sise: 2\n", "Did you mean --tp-size"),
    ],
)
def test_a_bad_config(tmp_path, content, message):
    if content:
        (tmp_path / "a.yaml").write_text(content, "cp1252")
    with pytest.raises(sc.CompatError, match=message) as caught:
        sc.translate(argv=["--config", str(tmp_path / "a.yaml")], release="1.0.1")
    assert "hunter2" not in str(caught.value)
