"""The answers of async functions, from code that is not async and may be inside a running loop."""

import asyncio
import os
from functools import cache
from inspect import isawaitable
from threading import Thread
from typing import Any


def awaited(answer: Any) -> Any:
    """Wait for a coroutine, or for a list of them together. Anything else is returned as it is."""
    if not (isawaitable(answer) or _are_awaitable(answer)):
        return answer
    future = asyncio.run_coroutine_threadsafe(_result(answer), _loop(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def _are_awaitable(answer: Any) -> bool:
    return isinstance(answer, list | tuple) and bool(answer) and all(map(isawaitable, answer))


async def _result(answer: Any) -> Any:
    if isawaitable(answer):
        return await answer
    tasks = list(map(asyncio.ensure_future, answer))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:  # after one has failed, nobody should pay for the rest
            task.cancel()


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One loop serves every call, since clients and semaphores stay tied to their first.

    A forked process inherits the loop without its thread, and so starts its own.
    """
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name=f"chunkwise-{process}", daemon=True).start()
    return loop
