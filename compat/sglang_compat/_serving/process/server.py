"""The server's own process: SGLang's launcher, with options in place of a command line."""

from __future__ import annotations

import logging
import multiprocessing
import os
import pickle
import runpy
import signal
import sys
import threading
import warnings
from typing import IO

from ..._base.errors import CompatError
from ..._base.redaction import secrets_in
from ..._runtime.model_path import refuse_missing_model
from ..._runtime.symbols import sglang
from .. import fastapi_faults, keys
from ..layer import entry
from ..layer.http_workers import run_everywhere
from .log import ERROR_PREFIX
from .plan import ServerPlan

# SGLang's command line sets this, and some models override the policy without it.
_POLICY_WAS_GIVEN = "_radix_eviction_policy_explicitly_set"


def main(source: IO[bytes]) -> None:
    plan: ServerPlan = pickle.load(source)
    threading.Thread(target=_end_with_supervisor, args=[source.fileno()], daemon=True).start()
    try:
        refuse_missing_model(str(plan.options["model_path"]))
    except CompatError as error:
        sys.exit(f"{ERROR_PREFIX}{error}")
    if secrets_in(plan.options):
        run_everywhere(keys.hide_in_replies)
    if plan.made_admin_key:
        run_everywhere(keys.keep_rollout_routes_open)
    if plan.authkey is not None:
        multiprocessing.current_process().authkey = plan.authkey
    entry.enter_server(plan.layer.with_hook(plan.plugin() if plan.plugin else None))
    sys.argv[1:] = plan.argv or []
    if plan.argv is None:
        sglang("server_args").prepare_server_args = lambda argv: _server_args(plan.options)
    warnings.filterwarnings("ignore", ".*is the recommended entrypoint")
    run_everywhere(fastapi_faults.mend)
    runpy.run_module("sglang.launch_server", run_name="__main__", alter_sys=True)


def _end_with_supervisor(pipe_from_supervisor: int) -> None:
    """The pipe closes only if the supervisor is killed."""
    os.read(pipe_from_supervisor, 1)
    os.killpg(0, signal.SIGKILL)


def _server_args(options: dict[str, object]) -> object:
    level = str(options.get("log_level") or "info").upper()
    logging.basicConfig(level=level, format="[%(asctime)s] %(message)s", force=True)
    server_args = sglang("server_args.ServerArgs")
    if "radix_eviction_policy" in options and hasattr(server_args, _POLICY_WAS_GIVEN):
        options = {**options, _POLICY_WAS_GIVEN: True}
    return server_args(**options)
