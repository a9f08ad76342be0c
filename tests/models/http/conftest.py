import threading
import time

import pytest

from chunkwise.models.http import client


@pytest.fixture
def serve():
    servers = []

    def started(kind, /, **attributes):
        servers.append(server := kind())
        vars(server).update(attributes)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield started
    for server in servers:
        server.may_answer.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def waits(monkeypatch):
    """Sleeping takes no time, and is all that moves the client's clock."""
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(client, "monotonic", lambda: sum(slept))
    return slept
