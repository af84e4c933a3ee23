import json
import os
import subprocess
import sys

import pytest

from sglang_compat._cli import main
from tests.builds import server_args_source


@pytest.fixture
def cli(capsys):
    return lambda *words: (main(words), *capsys.readouterr())


def test_translate_prints_the_command_and_explains_apart(cli):
    status, out, err = cli(
        "translate", "--release=1.0.1", "--", "--dp", "4", "--enable-dp-attention"
    )
    assert (status, out) == (0, "python -m sglang.launch_server --attn-dp-size 4\n")
    assert "-> attn_dp_size=4" in err


def test_translate_takes_a_whole_command(cli):
    words = ["SGL_DG_CACHE_DIR=a b", "sglang", "serve", "m", "--max-loaded-loras", "2"]
    out = cli("translate", "--release=1.0.1", "--", *words)[1]
    assert out == "SGLANG_DG_CACHE_DIR='a b' sglang serve --model-path m --max-host-loras 2\n"


@pytest.mark.parametrize(
    "launcher", ["uv run python -u -m sglang.launch_server", "python -msglang.launch_server"]
)
def test_translate_keeps_the_launcher(cli, launcher):
    out = cli("translate", "--release=1.0.1", "--", *launcher.split(), "--tp=2")[1]
    assert out == f"{launcher} --tp-size 2\n"


@pytest.mark.parametrize(
    ("release", "command", "expected"),
    [
        ("1.0.1", "env SGL_DG_CACHE_DIR=/c python -m sglang.launch_server", "env SGLANG_DG_CACHE_DIR=/c python -m sglang.launch_server"),
        ("1.0.1", "A=1 srun env -u B SGL_DG_CACHE_DIR=/c sglang serve m", "A=1 srun env -u B SGLANG_DG_CACHE_DIR=/c sglang serve --model-path m"),
        ("1.0.1", "SGL_DG_CACHE_DIR=/c env A=1 sglang serve m", None),
        ("1.0.1", "uv run sglang serve --model-type llm m", "uv run sglang serve --model-type llm --model-path m"),
        ("0.5.9", "sglang serve m --model-type=llm --tp 2", "sglang serve --model-path m --tp-size 2"),
        ("1.0.1", "sglang serve m --model-type diffusion", None),
        ("0.5.5", "sglang serve m", "sglang serve --model-path m"),
        ("0.5.4.post3", "uv run sglang serve m", None),
    ],
)  # fmt: skip
def test_translate_reads_env_and_the_flags_of_serve(cli, release, command, expected):
    status, out, _ = cli("translate", "--release", release, "--", *command.split())
    assert (status, out) == ((0, f"{expected}\n") if expected else (1, ""))


def test_diff_and_explain_report_meanings_that_moved(cli):
    meanings = cli("diff", "0.5.21", "1.0.1")[1].partition("Meanings changed")[2]
    for text in ("threshold: 1 turns it off, not 0", "SGLANG_RUST_SERVER=1", "answers 403"):
        assert text in meanings
        assert text not in cli("diff", "0.5.22", "0.5.23")[1]
    assert "answers 403" in cli("explain", "admin_api_key")[1]


@pytest.mark.parametrize("value", ["a b", "$(exit 1)`x`", "'; echo \"", "a\nb", "-x", "", "*~!é"])
def test_the_printed_command_is_safe_to_paste(cli, value):
    out = cli("translate", "--release=0.5.9", "--", f"--served-model-name={value}")[1]
    pasted = subprocess.check_output(
        ["bash", "-c", f"python() {{ printf '%s\\0' \"$@\"; }}; {out}"]
    )
    assert "=".join(pasted.decode().split("\0")[2:-1]) == f"--served-model-name={value}"


def test_translate_as_json(cli):
    result = json.loads(
        cli("translate", "--release=0.5.4.post1", "--json", "--", "--enable-beta-spec")[1]
    )
    assert (result["argv"], result["env"]) == ([], {"SGLANG_ENABLE_SPEC_V2": "1"})
    assert result["changes"][0]["kind"] == "rewritten"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("translate --release 1.0.1 -- --torchao-config x", 1, "It works on 0.5.1 to 0.5.17"),
        ("translate --release 1.0.1 -- --config absent.yaml", 2, "Cannot read absent.yaml"),
        ("translate --release soon --", 2, "is not a version"),
        ("translate -- --tp 2", 2, "as in --release "),
        ("diff 0.4.0 0.5.9", 2, "older than 0.5.1"),
        ("explain tp_sise", 1, "Did you mean tp_size?"),
        ("explain SGLANG_DG_CACHE_DIT", 1, "Did you mean SGLANG_DG_CACHE_DIR?"),
        ("doctor", 1, "not installed"),
    ],
)
def test_exit_statuses(cli, words, status, message):
    got, out, err = cli(*words.split())
    assert (got, out, message in err) == (status, "", True)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("cuda_graph_max_bs", "  0.5.14 and later: not available; use cuda_graph_max_bs_decode"),
        (
            "--cuda-graph-max-bs",
            "  0.5.14 to 0.5.19: deprecated alias for cuda_graph_max_bs_decode",
        ),
        ("--mem-frac", "Option mem_fraction_static"),
        (
            "SGL_DG_CACHE_DIR",
            "  1.0.1 and later: SGLang fails at start-up; see SGLANG_DG_CACHE_DIR",
        ),
        ("attention_backend", "  value nsa: 0.5.3 to 0.5.23"),
    ],
)
def test_explain(cli, name, line):
    assert line in cli("explain", name)[1].splitlines()


@pytest.mark.parametrize(
    "option",
    ["enable_torch_compile", "enable_deterministic_inference", "disable_outlines_disk_cache"],
)
def test_explain_says_that_sglang_overwrites_a_variable(cli, option):
    assert (
        f"overwrites it from the option {option}" in cli("explain", f"SGLANG_{option.upper()}")[1]
    )


def test_diff(cli):
    status, out, _ = cli("diff", "0.5.9", "1.0.1")
    assert status == 0
    assert {
        "  max_loaded_loras: use max_host_loras",
        "  show_time_cost: remove it: it has no effect",
        "  enable_piecewise_cuda_graph: for True, use cuda_graph_backend_prefill='breakable'; for False, use disable_prefill_cuda_graph=True",
        "  tool_call_parser=qwen25: use qwen",
        "  disable_cuda_graph: it also turns off prefill graphs",
        "  SGL_FORCE_SHUTDOWN: use SGLANG_FORCE_SHUTDOWN",
    } <= set(out.splitlines())
    assert (
        "--disable-cuda-graph: use --disable-decode-cuda-graph --disable-prefill-cuda-graph" in out
    )
    assert cli("diff", "0.5.9", "0.5.9")[:2] == (0, "From SGLang 0.5.9 to 0.5.9: nothing breaks.\n")


def test_doctor(cli, install):
    install("0.0.0.dev0", server_args_source("0.5.9", add=["patched"]))
    assert cli("doctor")[0] == 0
    os.environ.update(
        SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK="1", SGLANG_DEFAULT_THINKING="1", SGLANG_LOG_GCC="1"
    )
    status, out, _ = cli("doctor")
    assert status == 1
    for part in (
        "rules for 0.5.9",
        "adds: patched",
        "INBALANCE_CHECK='0'",
        "does not support SGLANG_DEFAULT",
        "mean SGLANG_LOG_GC?",
    ):
        assert part in out
    assert "sglang" not in sys.modules


def test_translate_says_where_sglangs_flags_go(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["translate", "--release", "1.0.1", "--tp", "2"])
    assert "--tp. Put SGLang's flags after --" in capsys.readouterr().err


def test_the_printed_command_keeps_its_text_without_a_locale():
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    words = ["translate", "--release=0.5.9", "--", "--model-path=café"]
    out = subprocess.check_output([sys.executable, "-m", "sglang_compat", *words], env=env)
    assert out.decode().endswith("--model-path 'café'\n")
