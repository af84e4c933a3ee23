"""What a translation returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from ..._base.redaction import redact, show

ChangeKind = Literal["rewritten", "dropped", "pinned", "default_changed"]


class Change(NamedTuple):
    """One difference between the input and the output of a translation.

    Attributes:
        old: The options or variables that went in, as a mapping.
        new: Those that came out.
        kind: `rewritten`: the input got another name or value. `dropped`: it was removed.
            `pinned`: something was set, to keep what `written_for` did by itself.
            `default_changed`: an option that you did not set has another default than in
            `written_for`. A missing `admin_api_key` is listed so, where updates now need it.
        exact: False if the output only approximates the input. That gives a `CompatWarning`.
        reason: Why, in words.
    """

    old: Mapping[str, Any]
    new: Mapping[str, Any]
    kind: ChangeKind
    exact: bool
    reason: str

    def __str__(self) -> str:
        old, new = show(self.old), show(self.new)
        if self.kind == "default_changed" and old == new:
            return f"the default {old} now has a different effect: {self.reason}"
        if self.kind == "default_changed":
            return f"the default {old} is now {new}: {self.reason}"
        if old and new:
            what = f"{old} -> {new}"
        elif old:
            what = f"dropped {old}"
        else:
            what = f"added {new}"
        return f"{what}{'' if self.exact else ' (inexact)'}: {self.reason}"


class Translation:
    """What `translate` returns.

    Attributes:
        kwargs: The options, ready for the release's `ServerArgs`.
        env: All variables, after translation.
        unset: The names of the variables that were removed.
        changes: A tuple with each `Change`.
    """

    def __init__(
        self,
        kwargs: dict[str, Any],
        env: dict[str, str],
        unset: Iterable[str],
        changes: Iterable[Change],
        write_argv: Callable[[dict[str, Any]], list[str]],
        hidden: frozenset[str] = frozenset(),
    ) -> None:
        self.kwargs = kwargs
        self.env = env
        self.unset = tuple(unset)
        self.changes = tuple(changes)
        self._write_argv = write_argv
        self._hidden = hidden

    @property
    def argv(self) -> list[str]:
        """The same options as flags, written in full.

        Raises `UnsupportedError` if no flag can set one, such as `enable_lora=False`.
        """
        return self._write_argv(self.kwargs)

    def _compared(self) -> tuple[object, ...]:
        return self.kwargs, self.env, self.unset, self.changes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Translation) and self._compared() == other._compared()

    def __repr__(self) -> str:
        kwargs = redact(self.kwargs, self._hidden)
        return f"Translation(kwargs={kwargs!r}, unset={self.unset!r}, changes={self.changes!r})"
