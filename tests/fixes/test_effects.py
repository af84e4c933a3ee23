"""What the checker's own tables say that a release does, against that release."""

import os
import runpy
from importlib import metadata

import pytest
from sglang.srt import server_args as real

import sglang_compat as sc
from sglang_compat._cli import main
from sglang_compat._releases.variable_aliases import ALIASES, is_alias
from tests.real.parsing import config_loader
from tests.real.test_catalogue import real_parser

ARGS = "from sglang.srt.server_args import ServerArgs\nimport dataclasses\na = ServerArgs(model_path='dummy')\n"


@pytest.mark.parametrize("name", ALIASES)
def test_an_alias_gives_its_value_to_the_new_variable(name):
    if not is_alias(name, sc.get_release()):
        pytest.skip("it is no alias on this release")
    from sglang.srt import environ

    ((new, value),) = sc.translate(env={name: "1"}).env.items()

    def value_with(variables):
        before = dict(os.environ)
        os.environ.update(variables)
        try:
            return getattr(runpy.run_path(environ.__file__)["envs"], new).get()
        finally:
            os.environ.clear()
            os.environ.update(before)

    assert value_with({name: "1"}) == value_with({new: value})


@pytest.mark.parametrize(
    "flag",
    [
        "--enable-ep-moe",
        "--cuda-graph-max-bs=8",
        "--enable-dp-attention",
        "--num-continuous-decode-steps=2",
        "--tool-call-parser=qwen25",
    ],
)
def test_a_flag_is_an_error_only_if_the_parser_refuses_it(flag, tmp_path):
    command = f"python -m sglang.launch_server --model-path m --dp-size 2 {flag}"
    (tmp_path / "a.sh").write_text(command)
    try:
        real_parser().parse_args(["--model-path=m", flag])
        status = 0
    except (SystemExit, Exception):
        status = 1
    assert main(["check", str(tmp_path), "--fail-on=error"]) == status


@pytest.mark.parametrize(
    "line",
    [
        "dataclasses.fields(a)",
        "a.enable_dp_attention",
        "ServerArgs(model_path='dummy', max_loaded_loras=8)",
    ],
)
def test_a_line_is_an_error_only_if_it_raises(line, tmp_path):
    if not sc.get_release().since("0.5.4"):
        pytest.skip("this release has no model named dummy")
    (tmp_path / "a.py").write_text(ARGS + line)
    try:
        runpy.run_path(str(tmp_path / "a.py"))
        status = 0
    except (TypeError, AttributeError):
        status = 1
    assert main(["check", str(tmp_path), "--fail-on=error"]) == status


def test_sglang_serve_is_an_error_only_if_the_release_has_no_such_command(tmp_path):
    (tmp_path / "a.sh").write_text("sglang serve --model-path m")
    has_command = "sglang" in metadata.distribution("sglang").entry_points.names
    assert main(["check", str(tmp_path)]) == (0 if has_command else 1)


def test_the_config_loader_refuses_underscores(tmp_path, capsys):
    config_loader()
    config = tmp_path / "c.yaml"
    config.write_text("tp_size: 2\n")
    with pytest.raises(SystemExit):
        real.prepare_server_args(["--model-path=m", "--config", str(config)])
    assert "unrecognized arguments: --tp_size" in capsys.readouterr().err
    (tmp_path / "a.sh").write_text("python -m sglang.launch_server --model m --config c.yaml")
    assert main(["check", str(tmp_path)]) == 1
