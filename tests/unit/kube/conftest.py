import contextlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from controlplane.kube.client import KubeClient


@pytest.fixture
def kubeconfig(tmp_path):
    def write(user=None, encoding="utf-8", **cluster):
        config = {
            "clusters": [{"name": "c", "cluster": {"server": "https://192.0.2.1:6443", **cluster}}],
            "users": [{"name": "u", "user": user or {"token": "hush"}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u", "namespace": "edge"}}],
            "current-context": "x",
        }
        path = tmp_path / "kubeconfig"
        path.write_text(json.dumps(config, indent=1), encoding, newline="\r\n")
        return path

    return write


@pytest.fixture
async def connect(kubeconfig):
    """Gives a client of a server on loopback that answers with `handler`."""
    async with contextlib.AsyncExitStack() as cleanup:

        async def connect(handler, user=None):
            async def answer(request):
                result = await handler(request)
                return result if isinstance(result, web.StreamResponse) else web.json_response(result)

            server = await cleanup.enter_async_context(RawTestServer(answer))
            client = await KubeClient.connect(kubeconfig(user, server=str(server.make_url(""))))
            cleanup.push_async_callback(client.close)
            return client

        yield connect
