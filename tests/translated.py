"""Every rule's output, and whether the installed SGLang accepts it."""

import os
from unittest import mock

import sglang_compat as sc
from tests.samples import single_inputs


def translations(model_path):
    for kwargs, env in single_inputs():
        try:
            yield sc.translate({"model_path": model_path, **kwargs}, env=env)
        except sc.UnsupportedError:
            continue


def refusal_by_sglang(kwargs, env):
    """SGLang's message, or None. From 0.5.19 the constructor itself checks nothing."""
    from sglang.srt.server_args import ServerArgs

    with mock.patch.dict(os.environ, env):
        try:
            args = ServerArgs(**kwargs)
            if hasattr(args, "resolve_once"):
                args.resolve_once()
        except (AssertionError, ValueError) as error:
            return str(error)
    return None


def refused_rewrites(results):
    """SGLang's message for each result that a rule rewrote and SGLang refuses."""
    refused = {}
    for result in results:
        if any(change.new for change in result.changes):
            message = refusal_by_sglang(result.kwargs, result.env)
            if message is not None:
                refused[f"{result.kwargs} {result.env}"] = message
    return refused
