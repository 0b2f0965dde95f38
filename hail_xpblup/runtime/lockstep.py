"""Run several functions in turns, so that their expensive requests can be served together.

Each function has a thread, but only one runs at a time: until it returns, or calls `submit_request`. The functions
therefore need not be thread-safe, and their order is deterministic.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

BatchFunction = Callable[[list[Any]], Sequence[Any]]  # returns one result for each argument

_thread_state = threading.local()


@dataclass
class _Request:
    key: Hashable
    run_batch: BatchFunction
    argument: Any
    result: Future = field(default_factory=Future)


def is_in_lockstep() -> bool:
    return hasattr(_thread_state, "events")


def submit_request(key: Hashable, run_batch: BatchFunction, argument: Any) -> Any:
    """Return `run_batch`'s result for `argument`, in one call with the waiting requests that have the same `key`."""
    request = _Request(key, run_batch, argument)
    _thread_state.events.put(request)
    return request.result.result()


def run_in_lockstep(functions: Sequence[Callable[[], None]]) -> None:
    """Call `functions`, and serve their requests in this thread, the largest batch first. Raise the first error."""
    if len(functions) == 1:
        return functions[0]()
    events: SimpleQueue[_Request | BaseException | None] = SimpleQueue()
    waiting: dict[Hashable, list[_Request]] = defaultdict(list)

    def run_function(function: Callable[[], None]) -> None:
        _thread_state.events = events
        try:
            function()
        except BaseException as error:
            events.put(error)
        else:
            events.put(None)

    def wait_for_turn() -> None:
        if isinstance(event := events.get(), BaseException):
            raise event
        if event:
            waiting[event.key].append(event)

    batch: list[_Request] = []
    try:
        for function in functions:
            threading.Thread(target=run_function, args=[function], daemon=True).start()
            wait_for_turn()
        while waiting:
            batch = waiting.pop(max(waiting, key=lambda key: len(waiting[key])))
            results = batch[0].run_batch([request.argument for request in batch])
            for request, result in zip(batch, results, strict=True):
                request.result.set_result(result)
                wait_for_turn()
    finally:
        # SystemExit passes the handlers that would go on after an Exception.
        for request in [*batch, *(request for requests in waiting.values() for request in requests)]:
            if not request.result.done():
                request.result.set_exception(SystemExit())
