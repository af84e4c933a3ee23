"""`--fix` leaves what another file, or a test's assertion, depends on."""

import subprocess
from pathlib import Path

import pytest

OLD, NEW = "SGL_DG_CACHE_DIR", "SGLANG_DG_CACHE_DIR"
SCRIPT = f"export {OLD}=/cache/a\n"
COMMAND = "sglang serve --cuda-graph-max-bs 8"
WORDS = COMMAND.split()


def reason_for_leaving(check, name, files, **where):
    (finding,) = check(files, "--fix", **where)["findings"]
    assert Path(name).read_bytes() == files[name].encode()
    return finding["message"].partition("Not fixed: ")[2]


@pytest.mark.parametrize("paths", [["."], ["run.sh"]])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("job.sh.j2", f"ls {{{{ env.{OLD} }}}}\n"),
        ("job.tpl", f"\ufeff# caf\u00e9\r\nls ${OLD}\r\n"),
        ("job.ps1", f"dir $env:{OLD}\r\n".encode("utf-16")),
        ("Procfile", f"web: ls ${{{OLD}}}\n"),
        ("task.json", f'{{"mount": "${{{OLD}}}"}}'),
        ("main.tf", f'{NEW} = "/other"\n'),
    ],
)
def test_a_variable_that_a_skipped_file_names(check, name, content, paths):
    subprocess.run(["git", "init", "-q"], check=True)
    files = {"run.sh": SCRIPT, name: content}
    assert reason_for_leaving(check, "run.sh", files, paths=paths).startswith(f"{name} uses")


def test_a_variable_that_an_excluded_file_reads(check):
    settings = '[tool.sglang-compat]\nexclude = ["vendor/**"]\n'
    files = {"run.sh": SCRIPT, "vendor/a.sh": f"ls ${OLD}\n", "pyproject.toml": settings}
    assert reason_for_leaving(check, "run.sh", files).startswith("vendor/a.sh uses")


def test_a_named_template_and_a_longer_name_do_not_stop_a_fix(check):
    subprocess.run(["git", "init", "-q"], check=True)
    assert check({"a.j2": SCRIPT, "b.j2": f"${OLD}_2"}, "--fix", paths=["a.j2"])["fixed"] == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("base.sh", f"export {NEW}=VALUE\n"),
        (".env", f'{NEW}="VALUE"\r\n'),
        ("Dockerfile", f"FROM base\nENV {NEW} VALUE\n"),
        ("base.py", f"import os\nos.environ['{NEW}'] = 'VALUE'\n"),
        ("pod.yaml", f"env:\n- name: {NEW}\n  value: VALUE\n"),
    ],
)
def test_a_variable_whose_new_name_has_another_value(check, name, content):
    files = {"run.sh": SCRIPT, name: content.replace("VALUE", "/cache/b")}
    assert reason_for_leaving(check, "run.sh", files).startswith(f"another file sets {NEW}")
    assert check({name: content.replace("VALUE", "/cache/a")}, "--fix")["fixed"] == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.py", f"assert build() == '{COMMAND}'"),
        ("a.py", f"assert '{COMMAND}' in output"),
        ("a.py", f"self.assertEqual(build(), {WORDS})"),
        ("a.py", f"popen.assert_called_once_with({WORDS})"),
        ("a.py", f"GOOD = '{COMMAND}'.split()\ndef test():\n    assert build() == GOOD"),
        ("a.py", f"a = {WORDS}\nb: list = a + ['--tp', '2']\nassert build() == b"),
        ("a.py", "a = ['sglang', 'serve']\na += ['--cuda-graph-bs', '8']\nassert build() == a"),
        ("a.py", f"for n, a in [(8, '{COMMAND}')]:\n    assert build(n) == a"),
        ("a.py", f"@mark.parametrize('a', ['{COMMAND}'])\ndef test(a):\n    assert build() == a"),
        ("a.py", f"assert build() == {{'env_vars': {{'{OLD}': '/a'}}}}"),
        ("a.py", "assert '--sglang-cuda-graph-max-bs 8' in build()"),
        ("a.sh", f'expected="{COMMAND}"\n[ "$(build)" = "$expected" ]'),
        ("a.py", f"a = '{COMMAND}'\nassert (\n    build()\n    == a\n)"),
        ("a.py", f"# old Mac line ends\ra = '{COMMAND}'\rassert build() == a\r"),
        ("a.py", f"a = '{COMMAND}'\nassert build().startswith(a)"),
        ("a.py", f"def same(a):\n    assert build() == a\nsame('{COMMAND}')"),
        ("a.py", f"if build() != '{COMMAND}':\n    exit(1)"),
        ("a.sh", f'[ "$(build)" = "{COMMAND}" ]'),
        ("a.sh", f'assert_equal "$(build)" "{COMMAND}"'),
        ("tests/snapshots/a.sh", COMMAND),
    ],
)
def test_a_command_that_a_test_expects(check, name, content):
    assert reason_for_leaving(check, name, {name: content}) == "a test may expect this text."


@pytest.mark.parametrize(
    "content",
    [
        f"import subprocess\np = subprocess.Popen({WORDS})\nassert p.poll() is None",
        f"import subprocess\nc = {WORDS}\np = subprocess.run(c)\nassert p.returncode == 0",
        "from sglang.test.test_utils import popen_launch_server as launch\n"
        "assert launch('m', 'url', 1, other_args=['--cuda-graph-max-bs', '8'])",
        "import sglang\nassert sglang.Engine(cuda_graph_max_bs=8)",
    ],
)
def test_what_a_test_runs_is_fixed(check, content):
    text = f"{content}\ndef test_more(): ..."
    assert check({"tests/test_a.py": text}, "--fix")["fixed"] == 1


@pytest.mark.parametrize(
    "condition", ["size % 8 == 0", "mode in ('a', 'b')", "'HOME' in os.environ", "a, 'Give --a'"]
)
def test_a_script_that_asserts_something_else_is_fixed(check, condition):
    text = f"import os\nassert {condition}\nos.environ['{OLD}'] = '/a'\nstart('{COMMAND}')"
    assert check({"a.py": text}, "--fix")["fixed"] == 2
