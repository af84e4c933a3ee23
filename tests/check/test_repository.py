"""What depends on more than one file: settings, the project's own names, and the summary."""

import gzip
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from sglang_compat._cli import main

BROKEN = "sglang serve --cuda-graph-max-bs 8\n"
CONFIG = "cuda-graph-max-bs: 8\n"
PREFIXED = "python train.py --sglang-cuda-graph-max-bs 8\n"


def test_every_setting_applies_from_a_subfolder(check, capsys, monkeypatch):
    settings = """[tool.sglang-compat]
releases = ["0.5.14", "0.5.16"]
written-for = "0.5.14"
passthrough = ["enable_spec_capture"]
exclude = ["jobs/old/**", "*.slurm"]
translated-prefixes = ["sglang-"]
fail-on = "error"
"""
    files = {"jobs/old/a/b.sh": BROKEN, "jobs/b.slurm": BROKEN, "jobs/c.sh": PREFIXED}
    check(
        {**files, "pyproject.toml": settings, "jobs/a.sh": f"{BROKEN[:-1]} --enable-spec-capture"}
    )
    monkeypatch.chdir("jobs")
    assert main(["check", ".", "b.slurm"]) == 0
    out = capsys.readouterr().out
    assert {line.split(":")[0] for line in out.splitlines() if ": warning:" in line} == {"a.sh"}
    assert out.endswith("No errors found on: 0.5.14, 0.5.16.\n")
    assert main(["check", ".", "--fail-on=warning"]) == 1
    assert main(["check", ".", "--release=1.0.1"]) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('release = ["1.0.1"]', "Did you mean releases?"),
        ('releases = "1.0.1"', "list of strings"),
        ("written-for = 0.5", "must be a string"),
        ('fail-on = "note"', '"error" or "warning"'),
        ('releases = ["newest-ish"]', "newest-ish"),
        ('exclude = ["a/*", "!a/b"]', "not ! or"),
        ("releases = [", "not valid TOML"),
    ],
)
def test_bad_settings_are_named(tmp_path, capsys, line, cause):
    (tmp_path / "pyproject.toml").write_text(f"[tool.sglang-compat]\n{line}\n")
    assert main(["check", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("declaration", "status", "fixed"),
    [
        ("import sglang", 0, 1),
        ("parser.add_argument(\n    '--sglang-cuda-graph-max-bs', type=int)", 0, 0),
        ("sglang_compat.add_arguments(parser, prefix='sglang-')", 0, 0),
        ("class Options:\n    sglang_cuda_graph_max_bs: int = 1", 0, 0),
        (
            "class Options:\n    sglang_cuda_graph_max_bs: int = 1\nServerArgs.add_cli_args(prefixed('sglang-'))",
            1,
            0,
        ),
    ],
)
def test_a_hook_sees_what_other_files_declare(check, declaration, status, fixed):
    subprocess.run(["git", "init", "-q"], check=True)
    report = check({"train.py": declaration, "a.sh": PREFIXED}, "--fix", paths=["a.sh"])
    assert (report["status"], report["fixed"]) == (status, fixed)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("b.py", "os.getenv('SGL_DG_CACHE_DIR')"),
        ("b.sh", 'export SGL_DG_CACHE_DIR="${SGL_DG_CACHE_DIR:-/b}"'),
        ("b.sh", "docker run -e SGL_DG_CACHE_DIR image"),
        ("b.sh", "unset SGL_DG_CACHE_DIR"),
        ("b.yaml", "environment: [SGL_DG_CACHE_DIR]"),
        ("b.yaml", "environment:\n  SGL_DG_CACHE_DIR:\n"),
    ],
)
def test_a_variable_that_another_file_uses_keeps_its_name(check, name, use):
    assert check({"a.sh": "export SGL_DG_CACHE_DIR=/a\n", name: use}, "--fix")["fixed"] == 0


def test_a_config_that_its_script_reads_keeps_its_keys(check):
    script = "yq .cuda-graph-max-bs c.yaml\nsglang serve --config c.yaml"
    assert check({"c.yaml": "cuda-graph-max-bs: 8\n", "a.sh": script}, "--fix")["fixed"] == 0


@pytest.mark.parametrize("is_a_repository", [True, False])
def test_an_ignored_config_is_fixed_only_if_it_is_named(check, is_a_repository):
    if is_a_repository:
        subprocess.run(["git", "init", "-q"], check=True)
    files = {".gitignore": "c.yaml\n", "c.yaml": CONFIG, "a.sh": "sglang serve --config c.yaml"}
    (finding,) = check(files, "--fix")["findings"]
    assert "Not fixed: git ignores this file" in finding["message"]
    assert (finding["fixable"], Path("c.yaml").read_text()) == (False, CONFIG)
    assert check({}, "--fix", paths=[".", "c.yaml"])["fixed"] == 1


def test_a_flag_that_only_says_the_default_is_removed(check):
    check(
        {"a.sh": "sglang serve --port 1 --disable-piecewise-cuda-graph\n"}, "--fix", release="0.5.9"
    )
    assert Path("a.sh").read_text() == "sglang serve --port 1\n"


@pytest.mark.parametrize(("more", "fixed"), [("--port 1", 1), ("--dp-size 8", 0), ("$MORE", 0)])
def test_a_config_is_joined_only_if_its_command_adds_nothing(check, more, fixed):
    files = {
        "c.yaml": "dp-size: 4\nenable-dp-attention: true\n",
        "z.sh": f"sglang serve --config c.yaml {more}",
    }
    assert check(files, "--fix")["fixed"] == fixed


@pytest.mark.parametrize(
    ("text", "other", "after"),
    [
        (BROKEN, "0.5.14", "sglang serve --cuda-graph-max-bs-decode 8\n"),
        (BROKEN, "0.5.13", None),
        (
            "sglang serve --dp 4 --enable-dp-attention\n",
            "0.5.22",
            "sglang serve --attn-dp-size 4\n",
        ),
        ("sglang serve --dp 4 --enable-dp-attention\n", "0.5.21", None),
        ("sglang serve --show-time-cost --port 1\n", "0.5.1", None),
        ("export SGLANG_ENABLE_SPEC_V2=1\n", "0.5.9", None),
        ("export SGL_DG_CACHE_DIR=/a\n", "0.5.9", "export SGLANG_DG_CACHE_DIR=/a\n"),
        ("export SGL_DG_CACHE_DIR=/a\n", "0.5.1", None),
        ("python -c 'from sglang.srt.utils import get_open_port'\n", "0.5.9", None),
    ],
)
def test_a_fix_for_several_releases_works_on_all_of_them(check, text, other, after):
    assert check({"a.sh": text}, "--fix", f"--release={other}")["status"] == (0 if after else 1)
    assert Path("a.sh").read_text() == (after or text)


def test_the_summary_says_what_was_skipped(check, capsys):
    check({"a.yaml": "image: sglang\nx: [1\n", "b.sh": "sglang serve $MORE"})
    assert main(["check", ".", "--release=1.0.1"]) == 0
    summary = capsys.readouterr().out
    assert "1 YAML or JSON file(s) that cannot be parsed" in summary
    assert "1 command(s) or call(s)" in summary


@pytest.mark.parametrize(
    "name", ["compose.yaml", "compose-gpu.yaml", "Docker-Compose.yml", "stack.yml"]
)
@pytest.mark.parametrize(("rest", "status"), [("", 1), ("    ports: [1\n", 2)])
def test_a_broken_compose_file_is_an_error(check, name, rest, status):
    report = check({name: f"services:\n  a:\n    command: {BROKEN}{rest}"})
    assert ([f["severity"] for f in report["findings"]], report["status"]) == (["error"], status)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("compose.yaml", "services:\n  a:\n    command: sglang serve %s\n"),
        ("compose.yaml", "services:\n  a:\n    entrypoint: sglang serve\n    command: %s\n"),
        ("a.sh", "ssh node 'sglang serve %s'\n"),
        ("a.py", "os.system('sglang serve %s')\n"),
    ],
)
def test_a_command_with_an_unclosed_quote_is_counted(check, name, text):
    report = check({name: text % '--model-path "m --cuda-graph-max-bs 8'})
    assert report["not_checked"]["command(s) that cannot be parsed"] == 1


def test_a_message_with_an_apostrophe_is_not_counted(check):
    report = check({"a.py": 'import sglang\nmessage = "--tp is the model\'s size"\n'})
    assert report["not_checked"] == {}


def test_yaml_is_never_skipped_for_want_of_its_parser(check, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(ImportError):
        check({"a.yaml": f"command: {BROKEN}"})


@pytest.mark.parametrize(("path", "is_a_repository"), [(".", False), (".", True), ("a.sh", True)])
def test_without_git_nothing_is_edited(check, capsys, monkeypatch, path, is_a_repository):
    if is_a_repository:
        subprocess.run(["git", "init", "-q"], check=True)
    files = {".gitignore": "build/\n", "build/a.sh": BROKEN, "a.sh": PREFIXED}
    check(files)
    monkeypatch.setenv("PATH", "/nowhere")
    assert main(["check", path, "--release=1.0.1", "--fix"]) == 2
    assert "Install git" in capsys.readouterr().err
    assert {name: Path(name).read_text() for name in files} == files


@pytest.mark.parametrize("path", [".", "sub", "sub/a.sh"])
@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [
        ("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1", "--add safe.directory"),
        ("GIT_CONFIG_GLOBAL", "{}/broken", "bad config line"),
    ],
)
def test_when_git_refuses_its_reason_is_the_error(
    check, capsys, monkeypatch, path, variable, value, reason
):
    subprocess.run(["git", "init", "-q"], check=True)
    files = {".gitignore": "b.sh\n", "sub/a.sh": PREFIXED, "sub/b.sh": BROKEN, "broken": "[user"}
    check(files)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")  # CI machines may trust every repository
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv(variable, value.format(Path.cwd()))
    assert main(["check", path, "--release=1.0.1", "--fix", "--format=json"]) == 2
    out, error = capsys.readouterr()
    assert (out, reason in error) == ("", True)
    assert {name: Path(name).read_text() for name in files} == files


@pytest.mark.parametrize("path", [".", "sub"])
def test_rules_that_ignore_all_but_a_few_files_are_followed(check, path):
    subprocess.run(["git", "init", "-q"], check=True)
    files = {".git/info/exclude": "*\n!/sub\n!a.sh\n", "sub/a.sh": BROKEN, "sub/b.sh": BROKEN}
    files[".gitignore"] = "/*\n!/sub\n"
    assert [f["file"] for f in check(files, paths=[path])["findings"]] == ["sub/a.sh"]


def test_a_failure_of_git_outside_a_repository_is_an_error(tmp_path, capsys, monkeypatch):
    (tmp_path / "broken").write_text("[user")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "broken"))
    assert main(["check", str(tmp_path), "--release=1.0.1"]) == 2
    assert "bad config line" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_utf_16_and_utf_32_are_refused_by_name(check, encoding):
    texts = {
        "a.sh": f"# 启动服务器启动服务器一\n{BROKEN}",
        "b.yaml": "cuda-graph-max-bs: 8\n",
        "c.py": "import sglang\n",
        "script": f"#!/bin/sh\n{BROKEN}",
        "LICENSE": "Not a script",
        "notes.txt": BROKEN,
    }
    report = check({name: text.encode(encoding) for name, text in texts.items()}, "--fix")
    assert [f["file"] for f in report["findings"]] == ["a.sh", "b.yaml", "c.py", "script"]
    assert all("UTF-16" in f["message"] and "as UTF-8" in f["message"] for f in report["findings"])
    assert (report["status"], report["fixed"]) == (2, 0)


@pytest.mark.parametrize(
    ("name", "content", "path"),
    [
        ("a.sh", f"# {'я' * 500}\n{BROKEN}".encode("utf-16-le"), "."),
        ("a.sh", b"# padding\n" * 200 + BROKEN.encode("utf-16-le"), "."),
        ("script", b"#!/bin/sh\n" * 200 + BROKEN.encode("utf-16-le"), "."),
        ("c.conf", CONFIG.encode("utf-16"), "c.conf"),
        ("c.conf", CONFIG.encode("utf-16"), "."),
        ("c.yaml", CONFIG.encode("utf-16"), "."),
    ],
    ids=["late ASCII", "appended", "appended, no suffix", "named", "loaded", "listed and loaded"],
)
def test_a_zero_byte_where_text_is_expected_is_one_error(check, name, content, path):
    loader = "sglang serve --config c.conf\nsglang serve --config c.yaml\n"
    report = check({name: content, "run.sh": loader}, paths=[path])
    refused = [f["file"] for f in report["findings"] if "zero bytes" in f["message"]]
    assert (refused, report["status"]) == ([name], 2)


def test_other_binary_files_are_passed_over(check):
    files = {
        "program": Path(sys.executable).read_bytes()[:100_000],
        "tokens.bin": struct.pack("<6I", 1, 65, 80, 99, 101, 70000),
        "._a.sh": b"\0\5\x16\7\0\2\0\0Mac OS X        \0\2\0\0\0\t",
        "installer": b"#!/bin/sh\nexit\n" + gzip.compress(b"payload", mtime=0),
    }
    report = check(files)
    assert (report["findings"], report["status"]) == ([], 0)


def test_a_pyproject_that_only_requires_this_package_is_passed_over(check):
    files = {
        "pyproject.toml": '[tool.sglang-compat]\nexclude = ["a.sh"]\n',
        "sub/pyproject.toml": '[project]\ndependencies = ["sglang-compat"]\n',
        "sub/a.sh": BROKEN,
    }
    assert check(files, paths=["sub"])["findings"] == []


@pytest.mark.parametrize(
    "text",
    [
        "image: sglang\nx: [1\n",
        "services:\n{{ if .gpu }}\n  - sglang\n{{ else }}\n  a: b\n{{ end }}\n",
    ],
)
def test_a_template_or_another_programs_broken_yaml_is_a_note(check, text):
    report = check({"a.yaml": text})
    assert ([f["severity"] for f in report["findings"]], report["status"]) == (["note"], 0)


def test_a_folder_that_cannot_be_listed_is_named(tmp_path):
    (tmp_path / "closed").mkdir(mode=0)
    command = [sys.executable, "-m", "sglang_compat", "check", ".", "--release=1.0.1"]
    # Root may list any folder, unless it gives that power up.
    as_a_user = (
        ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    )
    out = subprocess.check_output([*as_a_user, *command], cwd=tmp_path, text=True)
    (tmp_path / "closed").chmod(0o700)
    assert out.startswith("closed:1:1: note:")
    assert "Not checked: 1 unreadable folder(s)." in out


def test_hard_links_and_extended_attributes_survive(check):
    check({"a.sh": BROKEN, "b.sh": BROKEN})
    os.link("a.sh", "a.txt")
    try:
        os.setxattr("b.sh", "user.owner", b"me")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    assert check({}, "--fix")["fixed"] == 2
    assert "-decode" in Path("a.txt").read_text()
    assert os.getxattr("b.sh", "user.owner") == b"me"
    assert sorted(os.listdir()) == ["a.sh", "a.txt", "b.sh"]


@pytest.mark.parametrize("name", ["a b.sh", 'é"\t.sh', "sub/a.sh"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_git_applies_the_diff_of_any_file(tmp_path, monkeypatch, capfdbinary, name, encoding):
    monkeypatch.chdir(tmp_path)
    text = "export SGLANG_ENABLE_CP_V2=1\r\n" + ("# é\r\n" * 9 + BROKEN) * 2 + BROKEN[:-1]
    for path in (Path(name), Path("fixed.sh")):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
    assert main(["check", str(tmp_path / name), "--release=1.0.1", "--diff"]) == 1
    subprocess.run(["git", "apply", "-"], input=capfdbinary.readouterr().out, check=True)
    assert main(["check", "fixed.sh", "--release=1.0.1", "--fix"]) == 0
    assert Path(name).read_bytes() == Path("fixed.sh").read_bytes()


def test_a_variable_without_the_prefix_is_guarded_too(check):
    files = {"a.sh": "export SYNC_TOKEN_IDS_ACROSS_TP=1\n"}
    assert check(files)["findings"][0]["fixable"]
    assert check({"b.py": "os.environ['SYNC_TOKEN_IDS_ACROSS_TP']"}, "--fix")["fixed"] == 0


def test_sglang_serve_is_missing_from_the_first_releases(check):
    (finding,) = check({"a.sh": "sglang serve --port 1\n"}, release="0.5.4.post3")["findings"]
    assert "`sglang serve` does not exist" in finding["message"]
    assert "It works on 0.5.5 and later." in finding["message"]
    assert check({}, release="0.5.5")["findings"] == []


def test_underscores_are_an_error_only_in_a_config_that_sglang_loads(check):
    config = "model-path: m\ntp_size: 2\nenable_metrics: false\n"
    assert check({"c.yaml": config, "a.sh": "sglang-compat serve --config c.yaml"})["status"] == 0
    (finding,) = check({"a.sh": "sglang serve --config c.yaml"})["findings"]
    assert (finding["line"], finding["severity"]) == (2, "error")
    assert "Write tp-size." in finding["message"]


@pytest.mark.parametrize(
    ("read", "fixed"),
    [
        ("engine.server_args.dp_size", 0),
        ("get(url + '/server_info').json()['dp_size']", 0),
        ("getattr(server_args, 'dp_size', 1)", 0),
        ("trainer.dp_size", 1),
    ],
)
def test_an_option_that_another_file_reads_back_is_not_dropped(check, read, fixed):
    command = "sglang serve --model-path m --tp-size 4 --dp-size 4 --enable-dp-attention\n"
    assert (
        check({"a.sh": command, "b.py": f"import sglang\nn = {read}\n"}, "--fix")["fixed"] == fixed
    )
