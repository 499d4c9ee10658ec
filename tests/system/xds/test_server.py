"""The gRPC server's limits, keepalives and mutual TLS."""

import gc
import json
import queue
import socket
from types import SimpleNamespace

import grpc
import pytest

from controlplane.envoy.bootstrap import bootstrap
from controlplane.errors import UserError
from controlplane.xds import ads_pb2, wire
from controlplane.xds.cache import SnapshotCache
from controlplane.xds.resource import Resource, ResourceKey, ResourceType
from controlplane.xds.security import CONTROL_PLANE_URI, ServerIdentity, fleet_uri
from controlplane.xds.server import AdsServer
from controlplane.xds.stream import Stream
from tests.lab import HOST, Authority, background, consistently, eventually, manifests
from tests.system.xds import resources as r
from tests.system.xds.plane import FLEET, Plane

OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]


def channel(address, authority=None, certificate=None, options=()):
    if authority is None:
        return grpc.insecure_channel(address, [*OWN_CONNECTION, *options])
    pair = (certificate.key_pem.encode(), certificate.pem.encode()) if certificate else ()
    return grpc.secure_channel(
        address, grpc.ssl_channel_credentials(authority.pem.encode(), *pair), OWN_CONNECTION
    )


class Client:
    def __init__(self, channel, fleet=FLEET, kind=ResourceType.CLUSTER, **fields):
        self._requests = queue.SimpleQueue()
        self.call = channel.stream_stream(wire.DELTA_METHOD)(iter(self._requests.get, None), timeout=60)
        self.send(node=ads_pb2.Node(id="client", cluster=fleet), type_url=kind, **fields)

    def send(self, **fields):
        self._requests.put(ads_pb2.DeltaDiscoveryRequest(**fields).SerializeToString())

    def receive(self):
        response = ads_pb2.DeltaDiscoveryResponse.FromString(next(self.call))
        self.send(type_url=response.type_url, response_nonce=response.nonce)
        return response

    def names(self):
        return [resource.name for resource in self.receive().resources]

    def failure(self):
        with pytest.raises(grpc.RpcError) as caught:
            self.receive()
        return caught.value.code()

    def close(self):
        self.call.cancel()
        self._requests.put(None)


@pytest.fixture
def connect(lab):
    def connect(plane, authority=None, certificate=None, options=(), **request):
        return lab.own(
            Client(lab.own(channel(plane.xds_address, authority, certificate, options)), **request)
        )

    return connect


def identity(authority, *also_trusted):
    certificate = authority.issue(HOST, uris=[CONTROL_PLANE_URI])
    trust = "".join(each.pem for each in (authority, *also_trusted))
    return ServerIdentity(trust.encode(), certificate.pem.encode(), certificate.key_pem.encode())


def secure_plane(lab, current):
    credentials = SimpleNamespace(identity=current, current=lambda: credentials.identity)
    plane = lab.own(Plane(r.cluster("ours"), credentials=credentials))
    plane.publish(r.cluster("theirs"), fleet="gateway/other/edge")
    return plane, credentials


def test_a_busy_port_is_a_one_line_error():
    with socket.create_server((HOST, 0)) as taken:
        server = AdsServer(SnapshotCache(), f"{HOST}:{taken.getsockname()[1]}", None, None)
        with pytest.raises(UserError, match="Address already in use"):
            background.run(server.start())


def test_a_reconnect_request_over_four_mebibytes_is_accepted(lab, connect):
    plane = lab.own(Plane(r.cluster("ours")))
    held = {f"{number:0200}": "1" for number in range(25_000)}
    client = connect(plane, kind=ResourceType.LISTENER, initial_resource_versions=held)
    assert eventually(lambda: set(client.receive().removed_resources)) == held.keys()


def test_a_stream_that_names_no_fleet_or_sends_no_request_is_refused(lab, connect):
    plane = lab.own(Plane({}))
    assert connect(plane, fleet="").failure() is grpc.StatusCode.INVALID_ARGUMENT
    client = connect(plane)
    client.receive()
    client._requests.put(b"\xff not protobuf")
    assert client.failure() is grpc.StatusCode.INVALID_ARGUMENT


def test_a_stalled_client_delays_no_other_and_is_not_queued_for(lab, connect):
    plane = lab.own(Plane({}))
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    connect(plane, options=small_window)
    reader = connect(plane)
    reader.receive()
    eventually(lambda: len(plane.proxies()) == 2)
    for number in range(50):
        plane.publish({ResourceKey(ResourceType.CLUSTER, "big"): Resource.of(bytes([number]) * 1_000_000)})
        assert reader.receive().resources[0].resource.value[0] == number
    assert len(plane.responses) < 50 + 8


def test_memory_levels_off_when_thousands_of_streams_open_and_cancel(lab, tmp_path):
    gateway = [manifests.gateway_class(), manifests.gateway("edge", "shop")]
    (tmp_path / "gateway.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": gateway}))
    replica = lab.replica(None, "--from", tmp_path)

    def resident_after(streams):
        for _ in range(streams // 50):
            with channel(replica.xds_address) as connection:
                clients = [Client(connection, kind=ResourceType.LISTENER) for _ in range(50)]
                for client in clients:
                    assert client.names()
                    client.close()
        eventually(lambda: replica.metric("holdfast_proxies_connected") == 0)
        return replica.metric("process_resident_memory_bytes")

    warm = resident_after(1000)
    assert resident_after(2000) - warm < 4_000_000


def test_a_cancelled_stream_leaves_nothing_behind(lab, connect):
    plane = lab.own(Plane(r.cluster("ours"), current=False))
    clients = [connect(plane, initial_resource_versions={"other": "1"}) for _ in range(10)]
    eventually(lambda: plane.states() == ["held"] * 10)
    # Long enough for the server's timer to have visited them.
    consistently(lambda: plane.states() == ["held"] * 10, 0.6)
    for client in clients:
        client.close()

    def streams():
        gc.collect()
        return [each for each in gc.get_objects() if type(each) is Stream and each.node == "client"]

    eventually(lambda: not streams())


def test_a_half_open_connection_is_replaced_and_an_idle_one_stays(lab):
    backend = lab.backend("blue")
    plane = lab.own(Plane(r.site("one", backend), keepalive=1))
    broken, quiet = lab.balancer(plane), lab.balancer(plane)
    proxies = [
        lab.envoy(bootstrap=bootstrap(FLEET, each.address, node_id=each.address)) for each in (broken, quiet)
    ]
    broken.half_open()
    eventually(lambda: [proxy.node for proxy in plane.proxies()] == [quiet.address])
    eventually(lambda: len(plane.proxies()) == 2, timeout=60)
    plane.publish(r.endpoints("one", lab.backend("green")))
    eventually(lambda: [proxy.get(host="a").backend for proxy in proxies] == ["green", "green"])
    assert (broken.accepted, quiet.accepted) == (2, 1)


def test_the_certificate_decides_the_fleet_whatever_the_node_claims(lab, connect):
    authority = Authority()
    plane, _ = secure_plane(lab, identity(authority))
    ours = authority.issue(uris=[fleet_uri(FLEET)])
    assert connect(plane, authority, ours, fleet="gateway/other/edge").names() == ["ours"]


def test_a_client_with_no_valid_certificate_for_a_fleet_gets_nothing(lab, connect):
    authority = Authority()
    plane, _ = secure_plane(lab, identity(authority))
    uris = [fleet_uri(FLEET)]
    assert connect(plane).failure() is grpc.StatusCode.UNAVAILABLE
    for certificate in (None, authority.issue(uris=uris, days=-1), Authority().issue(uris=uris)):
        assert connect(plane, authority, certificate).failure() is grpc.StatusCode.UNAVAILABLE
    for named in ([], [CONTROL_PLANE_URI], [*uris, fleet_uri("gateway/other/edge")]):
        certificate = authority.issue("proxy", uris=named)
        assert connect(plane, authority, certificate).failure() is grpc.StatusCode.PERMISSION_DENIED
    assert plane.responses == []


def test_credentials_may_come_late_and_rotate_under_an_open_stream(lab, connect):
    old, new = Authority("old"), Authority("new")
    from_old, from_new = (each.issue(uris=[fleet_uri(FLEET)]) for each in (old, new))
    plane, credentials = secure_plane(lab, None)
    assert connect(plane, old, from_old).failure() is grpc.StatusCode.UNAVAILABLE
    credentials.identity = identity(old)
    early = connect(plane, old, from_old)
    assert early.names() == ["ours"]
    credentials.identity = identity(new)
    assert connect(plane, new, from_new).names() == ["ours"]
    assert connect(plane, new, from_old).failure() is grpc.StatusCode.UNAVAILABLE
    plane.publish(r.cluster("later"))
    assert early.names() == ["later"]


def test_a_stream_and_its_connection_end_when_the_certificate_expires(lab):
    authority = Authority()
    plane, _ = secure_plane(lab, identity(authority))
    balancer = lab.balancer(plane)
    certificate = authority.issue(uris=[fleet_uri(FLEET)], days=4 / 86_400)
    client = lab.own(Client(lab.own(channel(balancer.address, authority, certificate))))
    assert client.names() == ["ours"]
    consistently(plane.proxies, 0.5)
    client.failure()
    eventually(lambda: not plane.proxies() and not balancer.connections())
