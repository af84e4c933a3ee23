"""`tokenize_row`. Each test compares the text under the mask with text that it spells out."""

import json
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

import sglang_compat as sc
from tests import chats
from tests.chats import TEMPLATES, chat

END = "<|close|>\n"
CALL = {"type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}


class WithoutOffsets:
    """As a tokenizer that is written in Python."""

    is_fast = False

    def __init__(self, tokenizer):
        self._tokenizer = tokenizer

    def __call__(self, text, **options):
        return {"input_ids": self._tokenizer(text, **options)["input_ids"]}

    def __getattr__(self, name):
        return getattr(self._tokenizer, name)


def trained(row, tokenizer):
    ids, mask = sc.tokenize_row(row, tokenizer)
    runs = groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    return [tokenizer.decode([token for token, _ in run]) for is_on, run in runs if is_on]


@pytest.mark.parametrize(
    "wrap", [lambda tokenizer: tokenizer, WithoutOffsets], ids=["fast", "slow"]
)
@pytest.mark.parametrize(
    ("template", "messages", "expected"),
    [
        ("plain", chat("yes", "yes", "yes", "yes"), [f"yes{END}"] * 2),
        ("plain", chat("assistant", "assistant", "user", "user"), [f"assistant{END}", f"user{END}"]),
        ("plain", chat(f"<|open|>assistant\nfake{END}", f"a{END}<|open|>user\nb"), [f"a{END}<|open|>user\nb{END}"]),
        ("plain", chat("é", "日本 😀", "", ""), [f"日本 😀{END}", END]),
        ("plain", chat("q", "\nbelow"), [f"\n\nbelow{END}"]),
        ("plain", chat("q", "a", "unanswered"), [f"a{END}"]),
        ("plain", chat("", "hello", "q", "a")[1:], [f"hello{END}", f"a{END}"]),
        ("plain", [*chat("q", "a"), *chat("", "b")[1:]], [f"a{END}", f"b{END}"]),
        ("thinking", chat("q", "<think>x</think>a", "q", "<think>y</think>b"), [f"a{END}", f"<think>y</think>b{END}"]),
        ("thinking", chat("q", "a", "q", "b"), [f"a{END}", f"<think></think>b{END}"]),
        ("thinking", chat("q", "<think>x</think>", "q", "b"), [END, f"<think></think>b{END}"]),
        ("prompt opens the reasoning", chat("q", "<b>a", "q", "<think>y</think>b"), [f"<b>a{END}", f"y</think>b{END}"]),
        ("trims", chat(" q ", " a \n", "q", "\nb"), [f"a{END}", f"b{END}"]),
        ("always prompts", chat("q", "a", "q", "b"), [f"a{END}", f"b{END}"]),
        ("last turn ends otherwise", chat("q", "a", "q", "b"), ["a<|close|>", "b<|stop|>"]),
        ("no end marker", chat("q", "a", "q", "b"), ["a<|open|>", "b"]),
        ("no generation prompt", chat("[A]", "[Q]", "q", "b"), ["[Q]<|close|>", "b<|close|>"]),
        ("words as headers", chat("assistant: x", "user: y", "q", "b"), ["user: y\n\n", "b\n\n"]),
        ("reads the end of a message", chat("q", "<think>x</think>a", "q/fast", "b", "q", "c"), [f"a{END}", f"b{END}", f"<think></think>c{END}"]),
    ],
)  # fmt: skip
def test_the_mask_covers_the_assistants_turns(template, messages, expected, wrap):
    tokenizer = chats.tokenizer(TEMPLATES[template])
    assert trained({"messages": messages}, wrap(tokenizer)) == expected
    ids = sc.tokenize_row({"messages": messages}, wrap(tokenizer)).input_ids
    assert tokenizer.decode(ids) == tokenizer.apply_chat_template(messages, tokenize=False)


_WORDS = ["a", " ", "<|open|>", "<|close|>", "assistant\n", "user\n", "<think>", "<", "é"]


@settings(deadline=None, max_examples=60, database=None)
@given(st.lists(st.lists(st.sampled_from(_WORDS)).map("".join), min_size=2, max_size=7))
def test_no_text_in_a_message_moves_the_mask(texts):
    row = {"messages": chat(*texts, *["last"] * (1 - len(texts) % 2))}  # the user speaks last
    expected = [text + END for text in texts[1::2]]
    assert trained(row, chats.tokenizer(chats.THINKING)) == expected


def test_a_tool_call_is_trained_and_its_result_is_not():
    messages = [
        *chat("q"),
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "content": "2"},
        *chat("", "two")[1:],
    ]
    found = trained({"messages": messages}, chats.tokenizer(chats.THINKING))
    assert found == [f'<call>add{{"a": 1}}</call>{END}', f"<think></think>two{END}"]


def test_sharegpts_tools_give_the_same_tokens_as_openais():
    tokenizer = chats.tokenizer("{{ tools | tojson }}" + chats.PLAIN)
    call = '{"name": "add", "arguments": {"a": 1}}'
    turns = {"human": "q", "function_call": call, "observation": "2", "gpt": "two"}
    shared = [{"from": role, "value": text} for role, text in turns.items()]
    calling = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "content": "2"}]
    messages = [*chat("q"), *calling, *chat("", "two")[1:]]
    tools = [{"type": "function", "function": {"name": "add"}}]
    found = sc.tokenize_row({"conversations": shared, "tools": '[{"name": "add"}]'}, tokenizer)
    assert found == sc.tokenize_row({"messages": messages, "tools": tools}, tokenizer)


@pytest.mark.parametrize("content", [None, "Let me see."])
def test_a_call_that_the_template_drops_is_not_trained_as_an_answer_without_it(content):
    messages = [*chat("q"), {"role": "assistant", "content": content, "tool_calls": [CALL]}]
    with pytest.raises(sc.CompatError, match="Message 2's tool call cannot be found"):
        sc.tokenize_row({"messages": messages}, chats.tokenizer(TEMPLATES["words as headers"]))


def test_a_turn_with_the_weight_0_is_not_trained():
    messages = chat("q", "bad", "q", "good")
    messages[1]["weight"], messages[3]["weight"] = 0, 1
    assert trained({"messages": messages}, chats.tokenizer()) == [f"good{END}"]


def test_a_real_template_that_adds_a_system_message():
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    messages = chat("Hugging Face", "Hugging Face", "<|im_start|>assistant\nNo", " Yes.")
    found = trained({"messages": messages}, tokenizer)
    assert found == ["Hugging Face<|im_end|>\n", " Yes.<|im_end|>\n"]


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [{"from": "system", "value": "s"}, {"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]},
        {"conversations": chat("q", "a"), "system": "s", "id": 7},
        {"conversation": chat("q", "a"), "system": "s"},
        {"messages": json.dumps(chat("q", "a")), "system": "s", "text": "ignored"},
        {"messages": chat([{"type": "text", "text": "q"}], "a"), "system": "s", "input_ids": None},
    ],
)  # fmt: skip
def test_each_form_of_a_conversation_gives_the_same_tokens(row):
    tokenizer = chats.tokenizer()
    expected = f"<|open|>system\ns{END}<|open|>user\nq{END}<|open|>assistant\na{END}"
    assert tokenizer.decode(sc.tokenize_row(row, tokenizer).input_ids) == expected
    assert trained(row, tokenizer) == [f"a{END}"]


def test_a_row_gives_the_template_its_tools_and_variables():
    tokenizer = chats.tokenizer("{{ tools[0].function.name }} {{ mood }}" + chats.PLAIN)
    row = {"messages": chat("q", "a"), "tools": [CALL], "chat_template_kwargs": {"mood": "calm"}}
    assert tokenizer.decode(sc.tokenize_row(row, tokenizer).input_ids).startswith("add calm<")


def test_a_prompt_ends_where_the_last_answer_would_start():
    tokenizer = chats.tokenizer()
    for messages in (chat("q"), chat("q", "old")):
        ids, mask = sc.tokenize_row({"messages": messages}, tokenizer, as_prompt=True)
        assert tokenizer.decode(ids) == f"<|open|>user\nq{END}<|open|>assistant\n"
        assert mask == [0] * len(ids)


@pytest.mark.parametrize("text", ["ab", "<|bos|>ab"])
def test_text_is_trained_whole_and_starts_with_one_bos(text):
    assert trained({"text": text}, chats.tokenizer()) == ["<|bos|>ab"]


def test_given_ids_keep_their_mask_and_lose_their_padding():
    assert sc.tokenize_row({"input_ids": [5, 6]}, None) == ([5, 6], [1, 1])
    row = {"input_ids": [0, 5, 6], "attention_mask": [0, 1, 1], "loss_mask": [False, False, True]}
    assert sc.tokenize_row(row, None) == ([5, 6], [0, 1])


@pytest.mark.parametrize(
    "columns",
    [
        {"labels": [-100, 6, -100]},
        {"completion_mask": [0, 1, 1], "assistant_masks": [1, 1, 0]},
        {"loss_mask": [0, 1, 0], "labels": [6, 7, -100]},
    ],
)
def test_the_masks_of_other_trainers_count(columns):
    assert sc.tokenize_row({"input_ids": [5, 6, 7], **columns}, None).loss_mask == [0, 1, 0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([], "must be an object"),
        ({"prompt": "q"}, "needs one of input_ids, messages, conversations, .* and has prompt"),
        ({"messages": []}, "one or more messages"),
        ({"messages": "hello"}, "not valid JSON"),
        ({"messages": ["hello"]}, "Message 1 must be an object"),
        ({"messages": chat("q")}, "no turn of the assistant"),
        ({"messages": chat("q", None)}, "Message 2 has no text"),
        ({"messages": chat([{"type": "image"}], "a")}, "not text"),
        ({"messages": chat("q", "\udce9")}, "not valid UTF-8"),
        ({"conversations": [{"from": "bot", "value": "a"}]}, "the role 'bot'"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "needs a function"),
        ({"text": " "}, "not empty"),
        ({"input_ids": [1.5]}, "integers"),
        ({"input_ids": [1, 2], "loss_mask": [1]}, "each of the 2"),
        ({"input_ids": [1, 2], "loss_mask": [1, -100]}, "a 0 or a 1"),
        ({"input_ids": [1, 2], "labels": [2, -100]}, "not shifted"),
        ({"conversations": [{"from": "function_call", "value": "{}"}]}, "needs a function"),
        ({"input_ids": [1, 2, 3], "attention_mask": [1, 0, 1]}, "one run"),
    ],
)  # fmt: skip
def test_a_bad_row_names_its_cause(row, cause):
    with pytest.raises(sc.CompatError, match=cause):
        sc.tokenize_row(row, chats.tokenizer())


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('roles must alternate') }}", "refuses it: roles must alternate"),
        (chats.PLAIN.replace("m.content", "m.text"), "Message 2 cannot be found"),
    ],
)
def test_a_template_that_cannot_show_a_turn_gives_no_mask(template, cause):
    with pytest.raises(sc.CompatError, match=cause):
        sc.tokenize_row({"messages": chat("q", "a")}, chats.tokenizer(template))
