"""`sglang-compat capture`, with real servers and real kills."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import sglang_compat as sc
from matrix.paths import ROOT
from sglang_compat._capture.offline.folder import Folder
from sglang_compat._cli import main
from tests import chats, models
from tests.chats import chat
from tests.docs import blocks_of
from tests.servers import extras
from tests.servers.namespaces import mount_small_disk, unmount
from tests.servers.ray_cluster import ray_cluster
from tests.servers.setup import OPTIONS, alive, as_flags, processes_of, tree_of, wait_until

pytestmark = [pytest.mark.capture, pytest.mark.on("0.5.9", "0.5.14", "newest")]
LAYERS = [1, 3, 4]
ROWS = [
    {"messages": chat("Hi", "Hello", "More", "No")},
    {"conversations": [{"from": "human", "value": "2024-01-01"}, {"from": "gpt", "value": "é"}]},
    {"text": "Plain text"},
    {"input_ids": [5, 6, 7], "loss_mask": [0, 1, 1]},
    {"text": "Plain text"},
]
MANY = [{"input_ids": [3 + n % 200, 3 + n // 200, *range(3, 40)]} for n in range(600)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    shutil.copytree(models.saved(vocab_size=chats.VOCABULARY), folder, dirs_exist_ok=True)
    chats.tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def server(model):
    with sc.launch_target(model, layers=LAYERS, **OPTIONS) as started:
        yield started


@pytest.fixture
def capture(server, tmp_path, capsys):
    """Runs the command in this process. Returns its status, and all that it printed."""

    def run(rows, *flags, out=tmp_path / "out", servers=(server.url,)):
        data = write(tmp_path, rows) if isinstance(rows, list) else rows
        words = ["capture", data, "--out", out, "--server", *servers, *flags]
        return main(list(map(str, words))), "".join(capsys.readouterr())

    return run


def write(folder, rows):
    lines = [row if isinstance(row, str) else json.dumps(row) for row in rows]
    (folder / "data.jsonl").write_text("\n".join(lines))
    return folder / "data.jsonl"


def files_in(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.safetensors")}


def tokens_in(folder):
    samples = sc.SampleDataset(folder)
    return [(item["input_ids"].tolist(), item["loss_mask"].tolist()) for item in samples]


def tokens_of(rows):
    tokenizer = chats.tokenizer()
    return [sc.tokenize_row(row, tokenizer) for row in rows]


def distance(model, folder, layers=LAYERS):
    """From Transformers."""
    samples = sc.SampleDataset(folder)
    batch = samples.collate([samples[index] for index in range(len(samples))[-8:]])
    states = sc.Capture(batch["aux"], batch["last_hidden"], None)
    return models.distance(
        model, layers, states, batch["input_ids"], batch["attention_mask"].bool()
    )


def test_a_data_set_reaches_a_data_loader(capture, model, tmp_path, monkeypatch):
    status, said = capture(ROWS, out=tmp_path / "samples")
    assert status == 0, said
    assert tokens_in(tmp_path / "samples") == tokens_of(ROWS)
    assert distance(model, tmp_path / "samples") < 1e-4
    assert re.search(r"5/5 rows, [\d,]+ tokens/s, 00:00 left", said)
    estimate = float(re.search(r"need about ([\d.]+)kB", said)[1]) * 1000
    used = sum(path.stat().st_size for path in (tmp_path / "samples").glob("*.safetensors"))
    assert estimate == pytest.approx(used, rel=0.02)

    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks_of("capture.md")[0], names)
    assert len(names["batch"]["aux"]) == len(ROWS)


def test_bad_rows_are_named_and_skipped_and_can_be_corrected(capture, tmp_path):
    bad = ['{"text": ', {"messages": chat("q")}, {"input_ids": [999]}, {"text": "a" * 300}]
    status, said = capture([ROWS[0], "", *bad, ROWS[2]])
    assert status == 1
    causes = ["not valid JSON", "no turn of the assistant", "outside the vocabulary", "301 tokens"]
    for number, cause in enumerate(causes, 2):
        assert re.search(rf"row {number} \(line {number + 1}\) is skipped: .*{cause}", said), said
    assert tokens_in(tmp_path / "out") == tokens_of([ROWS[0], ROWS[2]])
    before, corrected = files_in(tmp_path / "out"), [*ROWS, ROWS[2], ROWS[1]]
    assert capture(corrected)[0] == 0
    assert tokens_in(tmp_path / "out") == tokens_of(corrected)
    assert before.items() < files_in(tmp_path / "out").items()


def test_data_that_is_all_bad_is_refused_at_once(capture):
    status, said = capture([{"messages": chat("unanswered")}] * 1001)
    assert (status, said.count("no turn of the assistant")) == (2, 1)
    status, said = capture([{"prompt": "q"}])
    assert (status, "has no row to capture. See row 1" in said) == (2, True)


def test_data_that_changes_during_the_run_is_no_success(capture, tmp_path, monkeypatch):
    monkeypatch.setattr(Folder, "free_bytes", lambda _: write(tmp_path, ROWS[:2]) and 10**9)
    status, said = capture(ROWS)
    assert (status, "changed during the run" in said) == (2, True)


def test_rows_are_cut_and_one_that_loses_its_answer_is_skipped(capture, tmp_path):
    status, said = capture([ROWS[0], ROWS[2], ROWS[3]], "--max-length", 4)
    assert status == 1
    assert "row 1 is skipped: It has no token to train on within --max-length 4" in said
    assert "Cut to --max-length: 1." in said
    assert tokens_in(tmp_path / "out") == [
        (ids[:4], mask[:4]) for ids, mask in tokens_of(ROWS[2:4])
    ]


def test_the_model_writes_the_answers(capture, server, model, tmp_path):
    status, said = capture([{"messages": chat("Hi", "replaced")}, ROWS[3]], "--generate", 5)
    assert status == 0, said
    prompts = [
        chats.tokenizer().encode("<|open|>user\nHi<|close|>\n<|open|>assistant\n")[1:],
        [5, 6, 7],
    ]
    for prompt, stored in zip(prompts, tokens_in(tmp_path / "out"), strict=True):
        sampling = {"temperature": 0, "max_new_tokens": 5}
        answer = server.generate(input_ids=prompt, sampling_params=sampling)["output_ids"]
        assert stored == (prompt + answer, [0] * len(prompt) + [1] * len(answer))
    assert distance(model, tmp_path / "out") < 1e-4


def test_nothing_else_is_mixed_into_a_folder(capture, tmp_path):
    out, template = tmp_path / "out", tmp_path / "other.jinja"
    template.write_text(chats.THINKING)
    assert capture(ROWS[:3])[0] == 0
    before = files_in(out)
    for rows, flags, cause in [
        (ROWS[1:], [], "holds other data"),
        (ROWS[:2], [], "holds other data"),
        (ROWS, ["--max-length", 30], "--max-length None, not 30"),
        (ROWS, ["--generate", 2], "--generate 0, not 2"),
        (ROWS, ["--chat-template", template], "captured with chat template"),
        (ROWS, ["--layers", 1, 2], "has the layers [1, 3, 4]"),
    ]:
        status, said = capture(rows, *flags)
        assert (status, cause in said) == (2, True), said
    with Folder(out).locked():
        assert "another run" in capture(ROWS)[1]
    (out / "capture.json").unlink()
    assert "no valid capture.json" in capture(ROWS)[1]
    assert files_in(out) == before


def test_max_length_may_change_while_it_changes_no_sample(capture, tmp_path):
    rows = [ROWS[3], {"text": "a" * 300}]
    assert capture(rows)[0] == 1
    assert capture(rows, "--max-length", 20)[0] == 0
    assert sc.SampleDataset(tmp_path / "out").lengths == [3, 20]
    for flags in ([], ["--max-length", 19], ["--max-length", 21]):
        assert "captured with --max-length 20, not" in capture(rows, *flags)[1]


def test_a_template_that_only_added_rows_need_is_recorded(capture, tmp_path):
    (template := tmp_path / "other.jinja").write_text(chats.THINKING)
    rows = [ROWS[3], *ROWS]
    assert (capture(rows[:1])[0], capture(rows[:2])[0]) == (0, 0)
    assert "captured with chat template" in capture(rows, "--chat-template", template)[1]


def test_a_file_that_was_cut_short_is_stored_again(capture, tmp_path):
    capture(ROWS)
    os.truncate(sc.SampleDataset(tmp_path / "out").paths[1], 2000)
    assert "Stored 1 rows" in capture(ROWS)[1]
    assert tokens_in(tmp_path / "out") == tokens_of(ROWS)


def test_too_little_space_is_refused_before_any_row_is_stored(capture, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if not mount_small_disk(disk, "1m"):
        pytest.skip("this user may not mount a disk")
    try:
        status, said = capture(MANY, out=disk)
        assert (status, files_in(disk)) == (2, {})
        assert re.search(r"600 rows to capture need about 24\.\dMB\. .* has 1\.0\dMB free", said)
        # The answers' length is not known before, so now the disk fills during the run.
        status, said = capture(
            [{"input_ids": [n]} for n in range(3, 203)], "--generate", 20, out=disk
        )
        assert (status, "No space left" in said) == (2, True), said
        assert tokens_in(disk)
    finally:
        unmount(disk)


@pytest.mark.on("newest")
def test_tables_give_the_same_samples_as_json(capture, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    # Under any other name, dill would pickle these packages whole.
    (tmp_path / "site-packages").symlink_to(extras.folder_of("datasets"))
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    import datasets

    columns = {name: [row.get(name) for row in ROWS] for row in ROWS for name in row}
    table = datasets.Dataset.from_dict(columns)
    table.to_parquet(tmp_path / "files" / "test-0.parquet")
    shutil.copy(tmp_path / "files" / "test-0.parquet", tmp_path / "one [1].parquet")
    datasets.DatasetDict(train=table).save_to_disk(tmp_path / "saved")
    capture(ROWS)
    for name, *flags in (["one [1].parquet"], ["saved"], ["files", "--split", "test"]):
        status, said = capture(tmp_path / name, *flags, out=tmp_path / f"from {name}")
        assert status == 0, said
        assert tokens_in(tmp_path / f"from {name}") == tokens_of(ROWS)
        assert files_in(tmp_path / f"from {name}").keys() == files_in(tmp_path / "out").keys()
    (tmp_path / "bad.parquet").write_text("text")
    for source in (tmp_path / "bad.parquet", tmp_path / "files"):
        status, said = capture(source)
        assert (status, "Cannot read" in said) == (2, True), said


@pytest.mark.slow
@pytest.mark.parametrize("starts_the_server", [False, True])
def test_the_same_command_finishes_the_job_after_kills(server, model, tmp_path, starts_the_server):
    out, kept = tmp_path / "out", {}
    source = ["--model", model, "--layers", *LAYERS, "--", *as_flags(OPTIONS)]
    words = [sys.executable, "-m", "sglang_compat", "capture", write(tmp_path, MANY), "--out", out]
    words = list(map(str, [*words, *(source if starts_the_server else ["--server", server.url])]))
    kills = [(1, signal.SIGKILL), (100, signal.SIGINT), (100, signal.SIGKILL)]
    for more, how in kills[: 1 if starts_the_server else None]:
        with subprocess.Popen(words) as run:
            wait_until(lambda: run.poll() or len(files_in(out)) >= len(kept) + more)  # noqa: B023
            processes = tree_of(run.pid)
            run.send_signal(how)
        assert run.returncode == (130 if how == signal.SIGINT else -how)
        wait_until(lambda: not alive(processes))  # noqa: B023
        kept |= {name: time for name, time in files_in(out).items() if name not in kept}
        assert len(kept) < len(MANY)
    (out / ".left.part").write_text("")
    subprocess.run(words, check=True)
    assert tokens_in(out) == tokens_of(MANY)
    assert kept.items() < files_in(out).items()
    assert not list(out.glob(".*.part"))
    assert distance(model, out) < 1e-4


@pytest.mark.slow
def test_a_lost_servers_rows_go_to_the_other(capture, server, model, tmp_path):
    def kill_it():
        wait_until(lambda: files_in(tmp_path / "out"))
        for process in processes_of(second):
            process.kill()

    with sc.launch_target(model, layers=LAYERS, **OPTIONS) as second, ThreadPoolExecutor() as pool:
        urls, killed = [second.url, server.url], pool.submit(kill_it)
        status, said = capture(MANY, servers=urls)
        killed.result()
    assert (status, f"Going on without {urls[0]}" in said) == (0, True), said
    assert tokens_in(tmp_path / "out") == tokens_of(MANY)
    assert distance(model, tmp_path / "out") < 1e-4
    assert capture([*MANY, ROWS[3]], servers=urls)[0] == 0
    assert capture(MANY, servers=urls[:1])[0] == 2


@pytest.mark.slow
def test_other_layers_and_weights_are_refused(capture, server, model, tmp_path):
    def refusal(rows=ROWS, **given):
        status, said = capture(rows, **{"servers": [other.url], **given})
        assert status == 2
        return said

    def update_during_the_run():
        wait_until(lambda: files_in(tmp_path / "third"))
        with other.weight_update():
            other.update_weights_from_tensor([("model.norm.weight", torch.ones(models.HIDDEN))])

    capture(ROWS[:3])
    with sc.launch_target(model, layers=[2], **OPTIONS) as other, ThreadPoolExecutor() as pool:
        assert "captured with layers [1, 3, 4], not [2]" in refusal()
        assert "it has layers [2], not [1, 3, 4]" in refusal(servers=[server.url, other.url])
        second = tmp_path / "second"
        assert capture(ROWS[:3], out=second, servers=[other.url])[0] == 0
        with other.weight_update():
            other.update_weights_from_tensor([("model.norm.weight", -torch.ones(models.HIDDEN))])
        assert re.search(r"captured with weights (\w+), not \1\+1", refusal(out=second))
        updated = pool.submit(update_during_the_run)
        assert re.search(r"it now has weights \w+\+2", refusal(MANY * 3, out=tmp_path / "third"))
        updated.result()
        paths = sc.SampleDataset(tmp_path / "third").paths
        assert {sc.read_sample(path).metadata["weights"][-2:] for path in paths} == {"+1"}
        fourth = tmp_path / "fourth"
        assert capture(ROWS[:3], out=fourth, servers=[other.url])[0] == 0
        record = (fourth / "capture.json").read_text()  # as if the server had restarted since
        (fourth / "capture.json").write_text(record.replace(other._description["run_id"], "old"))
        assert "updates without a weight_version, on server old" in refusal(out=fourth)
        other.update_weights_from_disk(models.saved(vocab_size=chats.VOCABULARY))
        assert f"captured with model {model}, not" in refusal(out=second)


@pytest.mark.slow
def test_a_slightly_tuned_checkpoint_at_the_same_path_is_refused(capture, model, tmp_path):
    capture(ROWS[:3])
    file = Path(model, "model.safetensors")
    weights, original = load_file(file), file.rename(tmp_path / "original")
    embedding = weights["model.embed_tokens.weight"].clone()
    embedding[7, 5] *= 1.00001  # of a token that the test prompt lacks
    try:
        save_file({**weights, "model.embed_tokens.weight": embedding}, file, {"format": "pt"})
        with sc.launch_target(model, layers=LAYERS, **OPTIONS) as tuned:
            status, said = capture(ROWS, servers=[tuned.url])
    finally:
        original.replace(file)
    assert (status, "was captured with weights" in said) == (2, True), said


def test_what_else_changes_the_states_is_refused(capture, tmp_path):
    capture(ROWS[:3])
    file = tmp_path / "out" / "capture.json"
    record = json.loads(file.read_text())
    assert record["settings"]["kv_cache_dtype"] == "auto"
    for change, cause in [
        ({"settings": {**record["settings"], "quantization": "fp8"}}, "quantization fp8, not None"),
        ({"probe": [[1.1 * value for value in row] for row in record["probe"]]}, "another model"),
    ]:
        file.write_text(json.dumps(record | change))
        assert f"captured with {cause}" in capture(ROWS)[1]


@pytest.mark.slow
@pytest.mark.on("newest")
def test_the_recipe_for_ray_data(model, tmp_path, monkeypatch):
    folders = [extras.folder_of("datasets"), ROOT / "examples"]
    for folder in folders:
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("RAY_DATA_USAGE_DISABLED", "1")  # or it would ask a local Prometheus
    rows, out = [*ROWS, *MANY[:200]], tmp_path / "out"
    data = write(tmp_path, [*rows, "", "not JSON", {"input_ids": [999]}, '{"text": "a\u2028b"}'])
    rows.append({"text": "a\u2028b"})  # JSON allows this line separator within a line
    with ray_cluster():
        from capture_on_ray import capture

        options = {**OPTIONS, "gpus_each": 0, "layers": LAYERS}
        problems = capture(model, data, out, servers=2, **options)
        next(out.iterdir()).unlink()
        before = files_in(out)
        with pytest.raises(Exception, match="has other layers"):
            capture(model, data, out, servers=1, **{**options, "layers": [2]})
        with pytest.raises(ValueError, match="other options"):
            capture(model, data, out, servers=1, **options, quantization="fp8")
        assert files_in(out) == before
        assert sorted(capture(model, data, out, servers=1, **options)) == sorted(problems)
        assert before.items() < files_in(out).items()
        with pytest.raises(ValueError, match="other rows"):
            capture(model, write(tmp_path, rows[1:]), out, servers=1, **options)
    assert sorted(problem[2:10] for problem in problems) == ["not JSON", '{"input_']
    assert sorted(tokens_in(out)) == sorted(tokens_of(rows))
    assert distance(model, out) < 1e-4
