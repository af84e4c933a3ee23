"""The prompts of `draft verify`."""

import json

import pytest
import tokenizers
import transformers

import sglang_compat as sc
from sglang_compat._accept import prompts
from sglang_compat._accept.built_in_prompts import QUESTIONS

pytestmark = pytest.mark.on("0.5.9", "newest")
WORDS = ["?", "<s>", "user", "assistant", "system", "why", "so", "é"]
TEMPLATE = (
    "<s>{% for m in messages %} {{ m.role }} {{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %} assistant{% endif %}"
)
CHAT = [{"role": "user", "content": "why"}, {"role": "assistant", "content": "so"}]


def tokenizer_with(template):
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, "?")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)


@pytest.fixture
def read(tmp_path):
    def read(content, name=None, template=TEMPLATE, notes=None):
        is_json = isinstance(content, str) and "{" in content
        path = tmp_path / (name or ("prompts.jsonl" if is_json else "prompts.txt"))
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        given = prompts.read_prompts(str(path))
        rows = prompts.token_ids(given, tokenizer_with(template), 8, [] if notes is None else notes)
        return [" ".join(WORDS[token] for token in row) for row in rows]

    return read


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize("content", ["why\nso é", "\ufeffwhy\r\n\r\n  so é\r\n", "why\rso é\rwhy"])
def test_a_line_is_a_question(read, content):
    assert read(content) == ["<s> user why assistant", "<s> user so é assistant"]
    assert read(content, template=None) == ["<s> why", "<s> so é"]


@pytest.mark.parametrize(
    "written",
    [
        lines,
        lambda *rows: json.dumps(rows, indent=2),
        lambda *rows: f"\ufeff\n{lines(*rows)}\r\n\r\n",
    ],
)
def test_each_kind_of_json_row(read, written):
    shared = [{"from": "human", "value": "so"}, {"from": "gpt", "value": "why"}]
    rows = {"text": "why so"}, {"input_ids": [6, 7]}, {"messages": CHAT}, {"conversations": shared}
    expected = ["<s> why so", "so é", "<s> user why assistant", "<s> user so assistant"]
    assert read(written(*rows)) == expected


@pytest.mark.parametrize(
    "row",
    [
        {"question": "why", "answer": "so"},
        {"prompt": "why"},
        {"prompt": CHAT},
        {"turns": ["why", "so"]},
        {"conversations": [{"from": " Human", "value": "why"}, {"from": "GPT", "value": "so"}]},
    ],
)
def test_rows_of_common_data_sets(read, row):
    assert read(lines(row)) == ["<s> user why assistant"]


def test_a_rows_system_prompt_counts_as_in_capture(read):
    assert read(lines({"system": "so", "question": "why"})) == ["<s> system so user why assistant"]


def test_a_long_file_is_read_only_as_far_as_needed(read, monkeypatch):
    monkeypatch.setattr(prompts, "MOST_PROMPTS", 2)
    notes = []
    content = lines(*({"input_ids": [token]} for token in (5, 6, 7))) + "\n{broken"
    assert read(content, notes=notes) == ["why", "so"]
    assert "row 3 on" in notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "has no prompts"),
        ("why".encode("utf-16"), "save it as UTF-8"),
        ("why\né".encode("cp1252"), "line 2: .* not valid UTF-8"),
        (b'{"text": "why"}', "a name that ends with .jsonl"),
        ('{"text": "why"}\n\n{"text": "so', r"line 3\): It is not valid JSON"),
        (lines({"text": "why"}, {"query": "so"}), "row 2: It needs one of input_ids.*has query"),
        (lines({"input_ids": [[5]]}), "a list of one or more integers"),
        (lines({"input_ids": [5, -100]}), "-100 is not one of the target's 8 tokens"),
        (lines({"messages": {"why": "so"}}), "must be a list"),
        (lines({"messages": [{"content": "why"}]}), "has the role None"),
        (lines({"messages": [{"role": "usr", "content": "why"}]}), "has the role 'usr'"),
        (lines({"messages": CHAT[1:]}), "no message to answer"),
    ],
)
def test_a_bad_file_is_refused_with_the_line(read, content, message):
    with pytest.raises(sc.CompatError, match=message):
        read(content)


def test_messages_need_a_chat_template(read):
    with pytest.raises(sc.CompatError, match="no chat template"):
        read(lines({"messages": CHAT}), template=None)


def test_the_built_in_prompts_get_the_chat_template():
    rows = prompts.token_ids(None, tokenizer_with(TEMPLATE), len(WORDS), [])
    assert {(row[0], row[1], row[-1]) for row in rows} == {(1, 2, 3)}


@pytest.mark.parametrize("model_type", ["llama", "qwen3"])
def test_without_a_tokenizer_only_ids_can_be_used(tmp_path, model_type):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert prompts.tokenizer_of(str(tmp_path), {}) is None
    notes = []
    assert len(prompts.token_ids(None, None, 64, notes)) == len(QUESTIONS)
    assert "random tokens" in notes[0]
    with pytest.raises(sc.CompatError, match="has no tokenizer"):
        prompts.token_ids([prompts.Prompt("line 1", "why")], None, 64, notes)
    tokenizer_with(None).save_pretrained(tmp_path)
    assert prompts.tokenizer_of(str(tmp_path), {}) is not None
