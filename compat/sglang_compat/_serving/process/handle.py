"""The caller's side of a supervised server."""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, NoReturn, TypeVar

from ..._base.errors import (
    ServerError,
    ServerStoppedError,
    ServerTimeoutError,
    refusal,
)
from ..options import secrets_of
from . import plan as plans

# After a dropped connection, the supervisor may still be ending the server's other processes.
_NOTICE_SECONDS = 10
_LINES_SHOWN = 5

Error = TypeVar("Error", bound=ServerError)


class ServerProcess:
    def __init__(self, plan: plans.ServerPlan, env: Mapping[str, str]) -> None:
        self._owner_pid = os.getpid()
        self._lock = threading.Lock()
        self._report: plans.Report | None = None
        self._report_file = tempfile.TemporaryFile()  # noqa: SIM115
        report = self._report_file.fileno()
        with _plan_file(plan, env, self._owner_pid, report) as source:
            self._supervisor = subprocess.Popen(
                plans.command("supervisor", source.fileno()),
                stdin=subprocess.DEVNULL,
                pass_fds=[source.fileno(), report],
                env=env,
                start_new_session=True,  # Ctrl-C is for the caller to handle
            )
        atexit.register(self.stop)

    @property
    def pid(self) -> int:
        return self._supervisor.pid

    def has_stopped(self, within: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(within)
        return self._supervisor.returncode is not None

    def stop(self) -> None:
        if os.getpid() != self._owner_pid:  # a forked data loader has a copy of this object
            return
        atexit.unregister(self.stop)
        self._supervisor.terminate()
        self._supervisor.wait()
        self._final_report()

    def explain(self, error: ServerError) -> ServerError | None:
        """A better error than `error`, if the server has stopped."""
        if os.getpid() != self._owner_pid:
            return None
        was_dropped = isinstance(error, ServerStoppedError)
        if not self.has_stopped(_NOTICE_SECONDS if was_dropped else 0):
            return None
        return self.failure(f"{error.route} failed, because the server stopped", error.route)

    def failure(self, summary: str, route: str | None = None) -> ServerStoppedError:
        """For a server that has stopped by itself."""
        return self._with_log(
            ServerStoppedError, f"{summary}: {self._final_report().reason}.", route
        )

    def stop_for_timeout(self, summary: str) -> ServerTimeoutError:
        self.stop()
        return self._with_log(ServerTimeoutError, summary, None)

    def _with_log(self, error_class: type[Error], text: str, route: str | None) -> Error:
        _, errors, log = self._final_report()
        if shown := errors or log.splitlines()[-_LINES_SHOWN:]:
            text += " From its log:" + "".join(f"\n  {line}" for line in shown)
        return error_class(text, route=route, message="\n".join(errors), log=log)

    def _final_report(self) -> plans.Report:
        with self._lock:
            if self._report is None:
                with self._report_file as file:
                    file.seek(0)
                    written = file.read()
                status = self._supervisor.returncode
                unknown = plans.Report(f"its supervisor ended with status {status}", [], "")
                self._report = pickle.loads(written) if written else unknown
            return self._report


def become_supervisor(plan: plans.ServerPlan, env: Mapping[str, str]) -> NoReturn:
    """Replaces this process, and with it a command line that may hold keys."""
    source = _plan_file(plan, env, None, None)
    os.set_inheritable(source.fileno(), True)
    command = plans.command("supervisor", source.fileno())
    os.execve(command[0], command, env)


def _plan_file(
    plan: plans.ServerPlan, env: Mapping[str, str], parent: int | None, report: int | None
) -> IO[bytes]:
    try:
        pickled = pickle.dumps(plan)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        message = f"The options cannot be pickled for the server: {error}. Use plain values."
        raise refusal("invalid", "options", message) from None
    secrets = secrets_of(plan.options, env)
    # Elastic expert parallelism is made to lose schedulers.
    watches_workers = plan.options.get("elastic_ep_backend") in (None, "none")
    file = tempfile.TemporaryFile()  # noqa: SIM115
    supervisor_plan = plans.SupervisorPlan(pickled, secrets, parent, report, watches_workers)
    plans.write(file, pickle.dumps(supervisor_plan))
    file.seek(0)
    return file
