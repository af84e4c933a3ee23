"""Gives requests and replies the same meaning on every release. The client and the layer share it.

What it has translated passes through it again unchanged. Only `Reshaper` must run once.
"""

from .replies import Replies, Vocabulary
from .requests import PREFERRED, SAMPLING, Translator, layer_takes
from .streams import Reshaper, only_new

# Our client sends it to a server with the layer. It is empty if the client has no `written_for`.
CLIENT_HEADER = "sglang-compat-written-for"

__all__ = [
    "CLIENT_HEADER",
    "PREFERRED",
    "SAMPLING",
    "Replies",
    "Reshaper",
    "Translator",
    "Vocabulary",
    "layer_takes",
    "only_new",
]
