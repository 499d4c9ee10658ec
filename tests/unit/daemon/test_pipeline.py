import asyncio
import contextlib

import pytest

from controlplane import pipeline as pipeline_module
from controlplane.objects.kinds import KINDS
from controlplane.objects.store import Store
from controlplane.pipeline import Pipeline
from controlplane.translate.inputs import TranslationSettings
from controlplane.xds.resource import ResourceType
from tests.lab import manifests as m
from tests.unit.translate.scenes import FLEET, NS, decoded


class Rig:
    def __init__(self):
        self.store, self.published = Store(), []
        self.pipeline = Pipeline(
            self.store, TranslationSettings(), lambda changes, _: self.published.append(changes)
        )

    def put(self, *manifests):
        for manifest in manifests:
            self.store.put(decoded(manifest))

    def list_kinds(self, kinds=KINDS):
        for kind in kinds:
            self.store.replace(kind, list(self.store.of_kind(kind).values()))

    async def serving(self):
        self.put(m.gateway_class(), m.gateway("gw", NS), *m.backed_service("svc", NS, "10.0.0.1"))
        self.put(m.http_route("r", NS))
        self.list_kinds()
        await self.pipeline.settled()
        self.published.clear()

    def published_types(self):
        return [{key.type for key in changes.get(FLEET, {})} for changes in self.published]


@pytest.fixture
async def rig():
    built = Rig()
    task = asyncio.create_task(built.pipeline.run())
    yield built
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def turns(count=50):
    for _ in range(count):
        await asyncio.sleep(0)


async def test_nothing_is_published_until_every_kind_is_listed(rig):
    rig.put(m.gateway_class(), m.gateway("gw", NS))
    rig.list_kinds(set(KINDS) - {"Secret"})
    settled = asyncio.create_task(rig.pipeline.settled())
    await turns()
    assert not rig.published and not settled.done()
    rig.list_kinds(["Secret"])
    await settled
    assert list(rig.published[0]) == [FLEET]


async def test_an_empty_cluster_is_published_too(rig):
    rig.list_kinds()
    await rig.pipeline.settled()
    assert rig.published == [{}]


async def test_a_burst_of_endpoint_changes_is_one_publication_of_endpoints_alone(rig):
    await rig.serving()
    rig.put(*(m.endpoint_slice("svc", NS, [f"10.0.0.{number}"]) for number in range(2, 50)))
    await rig.pipeline.settled()
    assert rig.published_types() == [{ResourceType.ENDPOINTS}]


async def test_a_route_that_overtakes_its_service_is_published_with_it(rig, monkeypatch):
    monkeypatch.setattr(pipeline_module, "_STRAGGLER_WAIT_SECONDS", 60)
    await rig.serving()
    late_slice, late_service = m.backed_service("next", NS, "10.0.0.2")
    for manifest in (m.http_route("r", NS, service="next"), late_service):
        rig.put(manifest)
        await turns()
        assert not rig.published
    rig.put(late_slice)
    await rig.pipeline.settled()
    assert rig.published_types()[0] == {ResourceType.ROUTES, ResourceType.CLUSTER, ResourceType.ENDPOINTS}


async def test_a_reference_that_stays_broken_is_waited_for_once(rig, monkeypatch):
    await rig.serving()
    rig.put(m.http_route("r", NS, service="never"))
    await rig.pipeline.settled()
    monkeypatch.setattr(pipeline_module, "_STRAGGLER_WAIT_SECONDS", 600)
    rig.put(m.http_route("r", NS, service="never", path="/other"))
    await asyncio.wait_for(rig.pipeline.settled(), 30)
    assert [ResourceType.ROUTES in types for types in rig.published_types()] == [True, True]
