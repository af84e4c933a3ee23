"""What `generate` returns for each kind of prompt, for editors and type checkers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar, cast, overload

from .fields import GenerateFields, GenerateReply
from .waiting import Work

if TYPE_CHECKING:
    from typing_extensions import Unpack

One_co = TypeVar("One_co", covariant=True)
Many_co = TypeVar("Many_co", covariant=True)
Either_co = TypeVar("Either_co", covariant=True)


class _Generate(Protocol[One_co, Many_co, Either_co]):
    @overload
    def __call__(
        self, *, text: str, input_ids: None = None, **fields: Unpack[GenerateFields]
    ) -> One_co: ...
    @overload
    def __call__(
        self, *, text: list[str], input_ids: None = None, **fields: Unpack[GenerateFields]
    ) -> Many_co: ...
    @overload
    def __call__(
        self, *, input_ids: Sequence[int], text: None = None, **fields: Unpack[GenerateFields]
    ) -> One_co: ...
    @overload
    def __call__(
        self,
        *,
        input_ids: Sequence[Sequence[int]],
        text: None = None,
        **fields: Unpack[GenerateFields],
    ) -> Many_co: ...
    @overload
    def __call__(
        self,
        *,
        input_ids: object = None,
        text: str | list[str] | None = None,
        **fields: Unpack[GenerateFields],
    ) -> Either_co: ...


_Either = GenerateReply | list[GenerateReply]
Generate = _Generate[GenerateReply, list[GenerateReply], _Either]
AsyncGenerate = _Generate[Work[GenerateReply], Work[list[GenerateReply]], Work[_Either]]


def typed_as_generate(method: object) -> AsyncGenerate:
    return cast(AsyncGenerate, method)
