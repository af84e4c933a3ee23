"""Chat templates with the habits of real ones, and a tokenizer of single bytes."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

_EACH = "{% for m in messages %}"
_PROMPT = "{% endfor %}{% if add_generation_prompt %}<|open|>assistant\n{% endif %}"
_CALLS = "{% for c in m.tool_calls or [] %}<call>{{ c.function.name }}{{ c.function.arguments | tojson }}</call>{% endfor %}"
PLAIN = _EACH + "<|open|>{{ m.role }}\n{{ m.content }}" + _CALLS + "<|close|>\n" + _PROMPT
# Only the last turn keeps its reasoning, and it gets an empty block if it has none.
THINKING = (
    _EACH + "<|open|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% set before, _, after = m.content.rpartition('</think>') %}"
    "{% if loop.last %}<think>{{ before.replace('<think>', '') }}</think>{% endif %}{{ after }}"
    "{% else %}{{ m.content }}{% endif %}" + _CALLS + "<|close|>\n" + _PROMPT
)
TEMPLATES = {
    "plain": PLAIN,
    "thinking": THINKING,
    "prompt opens the reasoning": THINKING.replace("assistant\n{% endif %}", "assistant\n<think>{% endif %}"),
    "trims": PLAIN.replace("m.content", "m.content | trim"),
    "always prompts": PLAIN.replace("if add_generation_prompt", "if true"),
    "last turn ends otherwise": PLAIN.replace("<|close|>\n", "{{ '<|stop|>' if loop.last and m.role == 'assistant' else '<|close|>' }}"),
    "no end marker": PLAIN.replace("<|close|>\n", ""),
    "no generation prompt": _EACH + "{% if m.role == 'user' %}[Q] {{ m.content }} [A]{% else %}{{ m.content }}<|close|>{% endif %}{% endfor %}",
    "words as headers": _EACH + "{{ m.role }}: {{ m.content }}\n\n{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}",
    "reads the end of a message": THINKING.replace("{% else %}{{ m.content }}", "{% else %}{{ m.content }}{{ '' if m.content.endswith('/fast') else '/slow' }}"),
}  # fmt: skip
VOCABULARY = 300


def tokenizer(template=PLAIN):
    """Two line ends are one token, which can then span the start of a turn."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ", "<|bos|>"]
    bytewise = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, [("Ċ", "Ċ")]))
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    bytewise.decoder = decoders.ByteLevel()
    bytewise.post_processor = processors.TemplateProcessing(
        single="<|bos|> $A", special_tokens=[("<|bos|>", len(pieces) - 1)]
    )
    made = PreTrainedTokenizerFast(tokenizer_object=bytewise, bos_token="<|bos|>")
    made.add_special_tokens(
        {"eos_token": "<|close|>", "additional_special_tokens": ["<|open|>", "<|stop|>"]}
    )
    made.chat_template = template
    return made


def chat(*texts):
    """The user and the assistant take turns."""
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
