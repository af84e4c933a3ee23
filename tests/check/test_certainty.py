"""An error will break, a fix keeps the meaning, and no advice repeats the original."""

from pathlib import Path

import pytest

L = "python -m sglang.launch_server --model-path m"
ENGINE = "import sglang\nsglang.Engine(model_path='m', %s)\n"
DRAFT = "speculative_algorithm='EAGLE3', speculative_draft_model_path='d'"
DP = "--enable-dp-attention"
SECTION = "rollout:\n  sglang:\n    enable_ep_moe: true\n"
SAVER = {"a.sh": f"{L} --enable-memory-saver"}


@pytest.mark.parametrize(
    ("files", "written_for", "release", "severities"),
    [
        ({"a.py": ENGINE % "disable_cuda_graph=True"}, "0.5.9", "1.0.1", []),
        ({"a.py": ENGINE % f"disable_cuda_graph=True, {DRAFT}"}, "0.5.10.post1", "1.0.1", ["note"]),
        ({"a.py": ENGINE % "chunked_prefill_size=a, max_prefill_tokens=b"}, "0.5.16", "1.0.1", []),
        ({"a.sh": f"{L} --max-prefill-tokens 32768 --chunked-prefill-size -1"}, "0.5.10.post1", "1.0.1", []),
        ({"a.sh": f"{L} --max-prefill-tokens 64"}, "0.5.16", "1.0.1", ["warning"]),
        ({"a.yaml": SECTION}, "0.5.12", "0.5.12", ["error"]),
        ({"a.yaml": SECTION, "a.py": "ep = 8 if cfg.sglang.get('enable_ep_moe') else 1"}, "0.5.12", "0.5.12", ["warning"]),
        ({"a.yaml": SECTION, "a.py": "if cfg.sglang.enable_ep_moe: ..."}, "0.5.12", "0.5.12", ["warning"]),
        ({"a.py": f"run('{L} --port %(port)d --tp %(tp)s' % values)"}, "1.0.1", "1.0.1", []),
        ({"a.py": "c = ['sglang', 'serve', '--port', '{port}', '--tp=%(tp)d', '--dp', '%2d']"}, "1.0.1", "1.0.1", []),
        ({"a.sh": f"{L} --speculative-algorithm DFLASH --speculative-num-steps 3"}, "0.5.14", "1.0.1", ["error"]),
        ({"a.sh": f"{L} --speculative-algorithm DFLASH --speculative-num-steps 3"}, "0.5.14", "0.5.23", []),
        ({"a.sh": f"{L} --speculative-algorithm DSPARK --speculative-num-steps $N"}, "0.5.20", "1.0.1", ["warning"]),
        (SAVER, "0.5.13", "0.5.15.post1", []),
        ({**SAVER, "Dockerfile": "ENV SGLANG_MEMORY_SAVER_CUDA_GRAPH=true"}, "0.5.13", "0.5.15.post1", ["warning"]),
        ({**SAVER, "Dockerfile": "ENV SGLANG_MEMORY_SAVER_CUDA_GRAPH=0"}, "0.5.13", "0.5.15.post1", []),
        ({"a.sh": "SETTINGS='SGL_DG_CACHE_DIR=/c'\nenv $SETTINGS sglang serve"}, "1.0.1", "1.0.1", ["error"]),
        ({"a.sh": "python -m dynamo.sglang --own 1 --prefill-round-robin-balance"}, "0.5.19", "0.5.20", ["error"]),
        ({"a.sh": "python start_sglang.py --own 1 --tp 2 --cuda-graph-max-bs 8"}, "1.0.1", "1.0.1", ["warning"]),
        ({"a.sh": "# sglang\n./serve --model-path m --cuda-graph-max-bs 8"}, "1.0.1", "1.0.1", ["warning"]),
        ({"a.sh": "python sglang_bench.py --cuda-graph-max-bs 8", "sglang_bench.py": "p.add_argument('--cuda-graph-max-bs')  # sglang"}, "1.0.1", "1.0.1", []),
    ],
)  # fmt: skip
def test_severity(check, files, written_for, release, severities):
    findings = check(files, f"--written-for={written_for}", release=release)["findings"]
    assert [finding["severity"] for finding in findings] == severities
    text = "".join(files.values())
    assert not any(f["replacement"] and f["replacement"] in text for f in findings)


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "c = ['sglang', 'serve', '--max-loaded-loras', '4']\nc[c.index('--max-loaded-loras') + 1] = '8'"},
        {"a.py": "c = ['sglang', 'serve', '--max-loaded-loras', '4']\nset_value(c, '--max-loaded-loras', 8)"},
        {"a.sh": f"{L} --max-loaded-loras 4", "b.py": "assert '--max-loaded-loras' in sglang_command"},
        {"a.sh": f"{L} --max-loaded-loras 4", "b.sh": "sed -i 's/x/y/' a; grep -o -- '--max-loaded-loras [0-9]*' sglang.sh"},
        {"a.sh": "train --sglang-max-loaded-loras 4", "b.py": "if word == '--sglang-max-loaded-loras': ..."},
        {"c.yaml": "max-loaded-loras: 4\n", "b.py": "load('sglang.yaml')['max-loaded-loras']"},
        {"a.py": f"run(shlex.split('''{L} {DP} --tp 2\n--dp-size 2'''))"},
        {"a.py": f"run('''{L} {DP} --tp 2\n  --dp-size 2'''.split())"},
        {"a.py": f"run(shlex.split(f'''{L} {DP} --tp 2\n  {{more}}'''))"},
        {"compose.yaml": f"services:\n  a:\n    command: |\n      {L} {DP}\n      --dp-size 2\n"},
        {"a.sh": f"FLAGS='{DP}\n  --dp-size 2'\n{L} $FLAGS"},
    ],
)  # fmt: skip
def test_what_other_code_depends_on_is_reported_and_left(check, files):
    assert check(files, "--fix")["status"] == 1
    assert {name: Path(name).read_text() for name in files} == files


@pytest.mark.parametrize(
    ("options", "is_fixed"),
    [("", True), (", **more", False), (", speculative_algorithm=name", False)],
)
def test_prefill_graphs_are_turned_on_only_if_they_were_surely_on(check, options, is_fixed):
    files = {"a.py": ENGINE % f"disable_cuda_graph=True{options}"}
    check(files, "--fix", "--written-for=0.5.10.post1")
    assert ("disable_decode_cuda_graph" in Path("a.py").read_text()) is is_fixed


EAGLE, NO_OVERLAP = "--speculative-algorithm EAGLE", "--disable-overlap-schedule"
V2 = "SGLANG_ENABLE_SPEC_V2"


@pytest.mark.parametrize("release", ["0.5.14", "1.0.1"])
@pytest.mark.parametrize(
    ("written_for", "command", "others"),
    [
        ("0.5.10", f"{L} --speculative-algorithm NGRAM", {".env": f"{V2}=1"}),
        ("0.5.10", f"{L} {EAGLE}", {}),
        ("0.5.10", f"{L} {EAGLE} --speculative-eagle-topk $K", {}),
        ("0.5.10", f"{L} {EAGLE}", {".env": f"{V2}=0"}),
        ("0.5.12", f"{L} {EAGLE} --speculative-eagle-topk 4", {}),
    ],
)
def test_overlap_stays_off(check, written_for, command, others, release):
    for files in ({"a.sh": command, **others}, {}):
        check(files, "--fix", f"--written-for={written_for}", release=release)
        assert Path("a.sh").read_text().count(NO_OVERLAP) == 1


@pytest.mark.parametrize(
    ("written_for", "command", "others"),
    [
        ("0.5.10", f"export {V2}=1\n{L} {EAGLE}", {}),
        ("0.5.10", f"{L} {EAGLE}", {".env": f"{V2}=1"}),
        ("0.5.10", f"{L} {EAGLE}", {"job.j2": f"{V2}=1"}),
        ("0.5.10", f"{L} {EAGLE}", {"b.sh": f"docker run -e {V2} image"}),
        ("0.5.10", f'{L} {EAGLE} "$@"', {}),
        ("0.5.10", f"{L} --speculative-algorithm $A", {}),
        ("0.5.12", f"{L} {EAGLE} --speculative-eagle-topk $K", {}),
        ("0.5.4", f"{L} {EAGLE} --enable-beta-spec", {}),
    ],
)
def test_overlap_that_may_have_been_on_is_reported_and_left(check, written_for, command, others):
    for files in ({"a.sh": command, **others}, {}):
        report = check(files, "--fix", f"--written-for={written_for}", "--list-not-checked")
        assert NO_OVERLAP not in Path("a.sh").read_text()
        assert "a.sh" in [finding["file"] for finding in report["findings"]]
