"""A threaded `map` with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetch_map(function: Callable[[Item], Result], items: Iterable[Item], thread_count: int = 1) -> Iterator[Result]:
    """Yield `function(item)` in order, computed at most `thread_count` items ahead of the caller.

    `Executor.map` submits every item at once, so it would hold every result in memory.
    """
    with ThreadPoolExecutor(thread_count) as executor:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def prefetch_items(items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, none of which may be None, while another thread produces the next one."""
    with ThreadPoolExecutor(1) as executor:
        pending = executor.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = executor.submit(next, items, None)
            yield item
