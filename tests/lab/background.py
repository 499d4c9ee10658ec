"""Event loops in threads, on which the lab's own servers run while a test blocks."""

import asyncio
import contextlib
import functools
import socket
import struct
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


@functools.cache
def _loop(name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.SelectorEventLoop()
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop


def run(coroutine: Coroutine[Any, Any, T], loop: str = "servers") -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, _loop(loop)).result(60)


def reset(writer: asyncio.StreamWriter) -> None:
    """Ends a connection with a TCP reset, as a dead peer's machine does."""
    with contextlib.suppress(OSError, AttributeError):
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
    with contextlib.suppress(AttributeError):  # A closed TLS transport has forgotten its protocol.
        writer.transport.abort()
