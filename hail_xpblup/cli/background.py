"""Reading local inputs in a thread, while the main thread opens the genotypes and, if need be, starts Hail."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def start_reading(read: Callable[[], Result], uris: Iterable[str]) -> Callable[[], Result]:
    """Start `read`, which needs no JVM for local `uris`. Return a function that waits for its result or error.

    Hail must start in the main thread, so with any other of `uris`, the returned function is `read` itself.
    """
    if not all(uri.startswith("file://") for uri in uris):
        return read
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(read())
        except BaseException as error:
            future.set_exception(error)

    # An executor's thread would delay the exit after an error or a signal, until `read` returned.
    threading.Thread(target=run, daemon=True).start()
    return future.result
