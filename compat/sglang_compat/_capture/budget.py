"""Limits the tokens whose states wait in memory, by holding back new prompts."""

from __future__ import annotations

import asyncio


class Budget:
    """Prompts are admitted in the order of asking. One that is larger than all of it goes alone."""

    def __init__(self, size: int) -> None:
        self.size, self._used = size, 0
        self._turn, self._freed = asyncio.Lock(), asyncio.Event()

    async def take(self, tokens: int) -> None:
        async with self._turn:
            while self._used and self._used + tokens > self.size:
                self._freed.clear()
                await self._freed.wait()
            self._used += tokens

    def give_back(self, tokens: int) -> None:
        self._used -= tokens
        self._freed.set()
