"""Joining a Ray cluster, or starting a private one that talks to nothing but this machine."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

from chunkwise.errors import ChunkwiseError, describe, needing


@contextmanager
def connected(address: str | None) -> Iterator[tuple[Any, bool]]:
    """Yield the ray module, and whether its connection is the caller's own, which is left open."""
    with needing("The ray executor", "ray"):
        import ray
    if ray.is_initialized():
        yield ray, True
        return
    if address and address.startswith("ray://"):
        with needing("A ray:// address", "'ray[client]'"):
            import_module("grpc")
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"))
        stack.callback(ray.shutdown)
        try:
            if address is None:
                stack.enter_context(kept_to_this_machine())
            ray.init(
                address or "local",
                include_dashboard=False,
                logging_level="error",
                log_to_driver=False,
            )
        except Exception as error:
            what = "start Ray" if address is None else "join Ray at that address"
            raise ChunkwiseError(
                f"Could not {what} ({describe(error)}). See ray status."
            ) from error
        yield ray, False


@contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """Ray has no public setting for either of these.

    On Linux it listens on the machine's outer address, where anyone could hand it code to run.
    And its API server, which starts even without a dashboard and with usage reporting off, asks
    cloud providers' metadata services where it is running.

    Other users of the machine are kept out by Ray's own token, which it requires from 2.59 on.
    """
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield
