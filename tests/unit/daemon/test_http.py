import asyncio

import pytest
from aiohttp import web

from controlplane.observe.http import HttpServer
from tests.lab import HOST, fetch


@pytest.fixture
async def get():
    async def page(_):
        return web.Response(text="details")

    server = HttpServer(lambda: None, lambda: "not yet listed: Secret", [web.get("/debug/page", page)])
    await server.start("0.0.0.0:0")
    yield lambda address, path, **options: asyncio.to_thread(fetch, address, server.port, path, **options)
    await server.stop()


async def test_probes_and_metrics_answer_anyone(get):
    assert (await get(HOST, "/healthz")).status == 200
    unready = await get(HOST, "/readyz")
    assert (unready.status, unready.text) == (503, "not yet listed: Secret\n")
    assert "process_resident_memory_bytes" in (await get(HOST, "/metrics")).text


async def test_debug_pages_answer_on_loopback_only(get):
    assert (await get("127.0.0.1", "/debug/page")).text == "details"
    assert (await get("127.0.0.1", "/debug/page", host="localhost:8080")).text == "details"
    assert (await get(HOST, "/debug/page", host="localhost")).status == 403
    assert (await get(HOST, "/%64ebug/page")).status == 403
    assert (await get("127.0.0.1", "/debug/page", host="rebound.example")).status == 403
