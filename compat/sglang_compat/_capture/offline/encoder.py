"""The command's way from a row to the tokens that it stores: the tokenizer, and the length."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from ..._base.errors import CompatError, refusal
from .rows import Row
from .tokenizing import Tokens, tokenize_row

MAX_LENGTH = "--max-length"


class Encoder(NamedTuple):
    tokenizer: Any  # None if every row has input_ids
    max_length: int | None
    generate: int

    def encode(self, row: Row) -> tuple[Tokens, bool]:
        """The row's tokens, and whether they were cut. A bad row raises."""
        if row.problem:
            raise CompatError(row.problem)
        value: Any = row.value
        ids, mask = tokenize_row(value, self.tokenizer, as_prompt=bool(self.generate))
        if self.generate:
            if self.max_length and len(ids) + self.generate > self.max_length:
                raise CompatError(
                    f"Its {len(ids)} tokens leave no room for --generate {self.generate} within "
                    f"--max-length {self.max_length}."
                )
            return Tokens(ids, [0] * len(ids)), False
        tokens = Tokens(ids[: self.max_length], mask[: self.max_length])
        if 1 not in tokens.loss_mask:
            within = f" within --max-length {self.max_length}" if 1 in mask else ""
            raise CompatError(f"It has no token to train on{within}.")
        return tokens, len(tokens.input_ids) < len(ids)

    def settings(self) -> dict[str, object]:
        """All that decides which tokens a row gives."""
        settings: dict[str, object] = {MAX_LENGTH: self.max_length, "--generate": self.generate}
        if self.tokenizer is not None:
            settings["tokenizer"] = _digest(self.tokenizer.get_vocab())
            settings["chat template"] = _digest(self.tokenizer.chat_template)
        return settings


def load_tokenizer(name: str, template: str | None, needs_template: bool, **hub: Any) -> Any:
    """`template` is a file. `hub` are options of `from_pretrained`."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, **hub)
        # Without its files, Transformers 5 builds a tokenizer that knows no words.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise ValueError("it has no vocabulary")
    except Exception as error:  # each kind of tokenizer fails in its own way
        message = (
            f"Cannot load the tokenizer of {name}. Name one with --tokenizer, or add "
            f"--trust-remote-code if it needs that. The cause: {error}"
        )
        raise refusal("invalid", "--tokenizer", message) from None
    if template:
        tokenizer.chat_template = _template_in(template)
    if needs_template and not tokenizer.chat_template:
        message = f"{name} has no chat template. Give a Jinja file with --chat-template."
        raise refusal("invalid", "--chat-template", message)
    return tokenizer


def _template_in(path: str) -> str:
    try:
        template = Path(path).read_text("utf-8-sig")
        if "{%" not in template and "{{" not in template:
            raise ValueError("it is not Jinja")
    except (OSError, ValueError) as error:
        message = f"Cannot read the chat template {path}: {error}. Give a Jinja file."
        raise refusal("invalid", "--chat-template", message) from None
    return template


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
