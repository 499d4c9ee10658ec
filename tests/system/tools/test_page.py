"""The status page in a real browser, at 5,000 routes."""

import pytest

from tests.lab import eventually
from tests.lab import manifests as m
from tests.lab.proxy import printed_bootstrap
from tests.system.tools.commands import save_many

ROUTES = 5000
MARKUP = "<img src=x onerror=document.title='taken'>"


@pytest.fixture(scope="module")
def replica(module_lab):
    folder = module_lab.folder("manifests")
    objects = [m.gateway_class(), m.gateway("gw", "default"), m.gateway("small", "default")]
    objects += m.backed_service("svc", "default", "10.244.9.9")
    objects += (m.http_route(f"r{n}", "default", hostnames=[f"h{n}.example"]) for n in range(ROUTES))
    save_many(folder / "many.yaml", objects)
    rule = m.rule(MARKUP)
    rule["matches"][0]["path"] = {"type": "RegularExpression", "value": f"/{MARKUP}"}
    save_many(
        folder / f"{MARKUP}.yaml", [m.http_route("odd", "default", hostnames=["a.example"], rules=[rule])]
    )
    replica = module_lab.replica(None, "--from", folder)
    flags = ("--gateway", "default/small", "--xds-address", replica.xds_address, "--xds-insecure")
    module_lab.envoy(bootstrap=printed_bootstrap(*flags, "--node-id", MARKUP))
    replica.folder = folder
    return replica


@pytest.fixture(scope="module")
def page(replica, browser):
    browser.open(f"http://{replica.http_address}/debug/")
    eventually(
        lambda: f"Routes {ROUTES + 1:,}" in browser.text("#tabs") and "1 of 1" in browser.text("#cards")
    )
    return browser


def show(page, tab, search=""):
    page.click(f"[data-tab={tab}]")
    page.type("#search", search or " ")
    return page.texts("#rows tbody tr")


def test_only_a_screenful_is_drawn_and_search_finds_any_route(page):
    assert len(show(page, "routes")) == 100
    page.click("#more")
    assert len(page.texts("#rows tbody tr")) == 200
    [row] = show(page, "routes", "H4999.example svc")
    assert "HTTPRoute default/r4999" in row and "1 ready" in row
    [backend] = show(page, "backends", "10.244.9.9")
    assert f"{ROUTES:,} rules" in backend
    assert len(show(page, "listeners")) == 2


def test_a_request_is_explained(page):
    page.type("#url", "http://h77.example/x")
    page.click("#ask button")
    eventually(lambda: "HTTPRoute default/r77" in page.text("#explanation"))


def test_markup_in_names_is_shown_as_text(page):
    assert MARKUP in page.text("#proxies")
    for tab in ("routes", "findings"):
        [row] = show(page, tab, "onerror")
        assert f"Service default/{MARKUP} does not exist" in row and f"{MARKUP}.yaml" in row
    page.type("#url", "http://a.example/")
    page.click("#ask button")
    eventually(lambda: f"regex /{MARKUP}" in page.text("#explanation"))
    assert page.texts("img") == []
    assert page.evaluate("document.title") == "Holdfast"


def test_the_page_loads_nothing_from_elsewhere(page, replica):
    loaded = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert loaded and all(url.startswith(f"http://{replica.http_address}/debug/") for url in loaded)
