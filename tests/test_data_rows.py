"""Reading JSON for the capture command. Parquet is tested with the servers."""

import gzip
import json

import pytest

import sglang_compat as sc
from sglang_compat._capture.offline.rows import Data

ROWS = [{"text": "2024-01-01"}, {"text": "é\u2028a"}, {"input_ids": [1, 2], "loss_mask": [0, 1]}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def rows_of(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(Data(str(folder / name)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mark.jsonl", "\ufeff" + LINES),
        ("joined.jsonl", "\ufeff" + LINES.replace("\n", "\n\ufeff")),
        ("windows.JSONL", LINES.replace("\n", "\r\n")),
        ("empty lines [1].jsonl", "\n" + LINES.replace("\n", "\n \n\n")),
        ("no end.ndjson", LINES.rstrip()),
        ("lines.json", LINES),
        ("array.json", "\ufeff\n" + json.dumps(ROWS)),
        ("indented.jsonl", json.dumps(ROWS, indent=2)),
        ("packed.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
    ],
)
def test_a_file_as_users_save_it_gives_the_same_rows_and_names(tmp_path, name, content):
    rows, clean = rows_of(tmp_path, name, content), rows_of(tmp_path, "clean.jsonl", LINES)
    assert [row.value for row in rows] == ROWS
    assert [row.name for row in rows] == [row.name for row in clean]


def test_a_name_depends_on_the_place_and_on_the_columns_that_are_used(tmp_path):
    (first, second), (with_id,), (other,) = (
        [row.name for row in rows_of(tmp_path, "data.json", json.dumps(rows))]
        for rows in ([{"text": "a"}] * 2, [{"id": 1, "text": "a"}], [{"text": "b"}])
    )
    assert first == with_id
    assert len({first, second, other}) == 3


def test_a_bad_line_costs_only_its_own_row(tmp_path):
    first, bad, last = rows_of(tmp_path, "data.jsonl", '{"text": "a"}\n\n{"text\n{"text": "b"}')
    assert (first.place, bad.place, last.value) == ("row 1", "row 2 (line 3)", {"text": "b"})
    assert "not valid JSON" in bad.problem


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data.jsonl", LINES.encode("utf-16"), "Save it as UTF-8"),
        ("data.json", '[{"text": "a"},\n{"text"}]', "line 2"),
        ("data.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-12], "ended before"),
        ("data.csv", "text\na", "must end with .json"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(sc.CompatError, match=f"Cannot read .*{name}.*{cause}"):
        rows_of(tmp_path, name, content)


def test_a_missing_file_is_not_looked_up_on_the_hub():
    with pytest.raises(sc.CompatError, match="no such file"):
        Data("data/train.jsonl")
