"""Limits the tokens whose states wait in memory, by holding back new prompts."""

from __future__ import annotations

import asyncio
from collections import deque


class Budget:
    """Prompts are admitted in the order of asking. One that is larger than all of it goes alone."""

    def __init__(self, size: int) -> None:
        self.size, self._used = size, 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def take(self, tokens: int) -> None:
        admitted = asyncio.get_running_loop().create_future()
        self._waiting.append((tokens, admitted))
        self._admit()
        try:
            await admitted
        except asyncio.CancelledError:
            self.give_back(0 if admitted.cancelled() else tokens)
            raise

    def give_back(self, tokens: int) -> None:
        self._used -= tokens
        self._admit()

    def _admit(self) -> None:
        while self._waiting:
            tokens, admitted = self._waiting[0]
            if not admitted.cancelled():
                if self._used and self._used + tokens > self.size:
                    return
                self._used += tokens
                admitted.set_result(None)
            self._waiting.popleft()
