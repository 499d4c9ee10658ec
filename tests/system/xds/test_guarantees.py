"""The guarantees, through `holdfast serve`, a real API server and a proxy of each ADS variant."""

import asyncio
import socket
import stat

import aiohttp

from tests.lab import Connection, consistently, eventually
from tests.lab import manifests as m
from tests.system.xds.plane import cluster_names, disturbances

HOST = "steady.example.com"


def proxies(site, xds):
    started = [site.lab.envoy(xds, gateway=site.fleet, ads=ads, wait=False) for ads in ("delta", "sotw")]
    for proxy in started:
        proxy.wait_ready()
    return started


def backends(proxies, **request):
    return {proxy.get(host=HOST, **request).backend for proxy in proxies}


def in_sync(replica):
    return replica.metric("holdfast_proxies_in_sync")


def traffic_on(site, proxies, **options):
    return [site.lab.traffic(proxy, host=HOST, **options).__enter__() for proxy in proxies]


def assert_clean(traffic):
    for each in traffic:
        each.wait_for(5)
        each.stop()
        each.assert_clean()


def test_killing_the_control_plane_under_traffic_moves_no_counter(site):
    replica = site.replica()
    pair = proxies(site, replica)
    traffic = traffic_on(site, pair) + traffic_on(site, pair, tls=True)
    for with_checkpoint in (True, False):
        eventually(lambda: replica.saved)
        replica.kill()
        if not with_checkpoint:
            (replica.state_dir / "checkpoint").unlink()
        replica.start()
        eventually(lambda: in_sync(replica) == 2 and replica.metric("holdfast_api_reachable"))
    site.route("later")
    eventually(lambda: all(proxy.get(host="later.example.com").status == 200 for proxy in pair))
    assert_clean(traffic)
    assert [disturbances(proxy) for proxy in pair] == [{}, {}]


def test_killed_during_an_outage_control_plane_and_proxies_serve_again_from_the_checkpoint(site):
    replica = site.replica()
    pair = proxies(site, replica)
    site.route("steady", "green")
    eventually(lambda: backends(pair) == {"green"})
    eventually(lambda: replica.saved)
    assert stat.S_IMODE((replica.state_dir / "checkpoint").stat().st_mode) == 0o600

    with replica.relay.refuse():
        for process in (replica, *pair):
            process.kill()
        earlier = len(replica.log)
        for process in (replica, *pair):
            process.start()
        eventually(lambda: backends(pair) == backends(pair, tls=True, ca=site.authority) == {"green"})
        assert replica.ready
        # The checkpoint is not a fallback that waits for the API server to fail first.
        eventually(lambda: "api server unreachable" in replica.log[earlier:])
        log = replica.log[earlier:]
        assert log.index("checkpoint restored") < log.index("api server unreachable")
        site.route("steady", "blue")
    eventually(lambda: backends(pair) == {"blue"})


def test_during_an_outage_a_dead_backend_fails_no_request_and_a_failing_one_is_left_alone(site, lab):
    trio = [lab.backend(name) for name in ("one", "two", "three")]
    site.cluster.apply(m.endpoint_slice("blue", site.namespace, trio))
    replica = site.replica()
    proxy = site.proxy(replica)
    replica.relay.refuse()

    trio[0].status = 503
    before = sum(len(backend.requests) for backend in trio)
    statuses = [proxy.get(host=HOST).status for _ in range(60)]
    assert statuses.count(503) == 20
    assert sum(len(backend.requests) for backend in trio) == before + 60
    assert proxy.stat(r"ejections_enforced_total|upstream_rq_retry$") == 0
    trio[0].status = 200

    # A request that the backend had taken as it died is never repeated, so it dies between two.
    connection = lab.own(Connection(proxy.address, 80, host=HOST))
    for number in range(300):
        if number == 30:
            trio[2].stop()
        assert connection.request(method="POST", body="order").status == 200
    assert proxy.stat("ejections_enforced_total") >= 1


def test_proxies_keep_their_newer_configuration_on_a_replica_that_lost_its_source(site, lab):
    current, stale = site.replica(wait=False), site.replica()
    current.wait_ready()
    balancer = lab.balancer(current)
    pair = proxies(site, balancer)
    eventually(lambda: stale.saved)

    # The stale replica has not noticed anything yet when the proxies arrive.
    silence = stale.relay.silence()
    site.route("steady", "green")
    eventually(lambda: backends(pair) == {"green"})
    traffic = traffic_on(site, pair, expect=lambda response: response.backend == "green")
    balancer.targets = [stale]
    current.kill()
    eventually(lambda: stale.metric("holdfast_proxies_held") == 2)
    consistently(lambda: backends(pair) == {"green"}, 1)

    stale.kill()
    stale.start()
    eventually(lambda: stale.metric("holdfast_proxies_held") == 2)
    assert lab.envoy(balancer, gateway=site.fleet).get(host=HOST).backend == "blue"

    silence.heal()
    eventually(lambda: in_sync(stale) == 3)
    assert_clean(traffic)


def test_a_replica_that_is_cut_off_hands_its_proxies_to_its_sibling(site, lab):
    first, second = site.replica(wait=False), site.replica()
    first.wait_ready()
    balancer = lab.balancer(first)
    pair = proxies(site, balancer)
    balancer.targets = [first, second]
    traffic = traffic_on(site, pair)
    first.relay.refuse()
    site.route("steady", "green")
    eventually(lambda: backends(pair) == {"green"})
    eventually(lambda: in_sync(second) == 2)
    assert first.ready and first.metric("holdfast_xds_handovers_total") >= 2

    second.relay.refuse()
    accepted = balancer.accepted
    eventually(lambda: balancer.accepted >= accepted + 4)
    assert backends(pair) == {"green"}
    assert_clean(traffic)


def test_a_rejected_listener_shows_in_status_metrics_and_log(site, lab):
    replica = site.replica()
    proxy = site.proxy(replica)
    with proxy.entered():
        lab.own(socket.create_server(("0.0.0.0", 8081)))

    def listen_on(*more):
        site.cluster.apply(
            m.gateway("gw", site.namespace, [*site.listeners, *more], gateway_class=site.namespace)
        )

    def status():
        return str(site.get("gw", "Gateway").get("status"))

    listen_on(m.listener(8081, name="busy"))
    eventually(lambda: "Address already in use" in status())
    eventually(lambda: replica.metric("holdfast_xds_rejected") == 1)
    assert "proxy rejected configuration" in replica.log
    site.route("later")
    eventually(lambda: site.served("later"))
    assert replica.metric("holdfast_xds_nacks_total", type="listener") == 1
    listen_on()
    eventually(
        lambda: "already in use" not in status() and m.is_current(site.get("gw", "Gateway"), "Programmed")
    )


def test_a_route_flips_between_new_services_under_load(site):
    pair = proxies(site, site.replica())
    traffic = traffic_on(site, pair, rate=200)
    for number in range(12):
        colour = ("green", "blue")[number % 2]
        site.cluster.apply(m.backed_service(f"service-{number}", site.namespace, site.backends[colour]))
        site.route("steady", f"service-{number}")
        eventually(lambda colour=colour: backends(pair) == {colour})
    eventually(lambda: [len(cluster_names(proxy)) for proxy in pair] == [1, 1])
    assert_clean(traffic)


async def test_a_websocket_survives_edits_and_a_replica_with_another_hash_seed(site, lab):
    first = site.replica(env={"PYTHONHASHSEED": "1"}, wait=False)
    second = site.replica(env={"PYTHONHASHSEED": "2"})
    first.wait_ready()
    for name in "abcdef":
        site.route(name, "green")
    balancer = lab.balancer(first)
    pair = proxies(site, balancer)

    def edit_and_move():
        site.route("later", "green")
        site.cluster.delete("HTTPRoute", "a", site.namespace)
        renewed = site.authority.issue("*.example.com")
        site.cluster.apply(m.tls_secret("wildcard", site.namespace, renewed))
        eventually(lambda: all(proxy.get(host=HOST, tls=True).certificate == renewed.x509 for proxy in pair))
        eventually(lambda: in_sync(first) == 2)
        updates = [proxy.stat(r"config_reload$|cluster_modified$") for proxy in pair]
        balancer.targets = [second]
        first.kill()
        eventually(lambda: in_sync(second) == 2)
        return updates

    async with aiohttp.ClientSession(headers={"Host": HOST}) as session:
        sockets = [
            await session.ws_connect(
                f"{scheme}://{proxy.address}/", ssl=False, server_hostname=HOST if scheme == "wss" else None
            )
            for proxy in pair
            for scheme in ("ws", "wss")
        ]
        updates = await asyncio.to_thread(edit_and_move)
        for each in sockets:
            await each.send_str("still here")
            assert await each.receive_str(timeout=10) == "still here"
    assert [proxy.stat(r"config_reload$|cluster_modified$") for proxy in pair] == updates
    for proxy in pair:
        assert proxy.stat("listener_modified$|listener_in_place_updated$|total_filter_chains_draining$") == 0


def test_an_address_moves_between_slices_and_the_service_scales_to_zero(site):
    proxy = site.proxy(site.replica())
    blue, green = site.backends.values()

    def fill(name, *members):
        site.cluster.apply(m.endpoint_slice("blue", site.namespace, members, name=name))

    def members():
        return proxy.stat(r"^cluster\.(?:.*/|.*_)blue.*\.membership_total$")

    traffic = traffic_on(site, [proxy])
    fill("second", blue, green)
    eventually(lambda: traffic[0].backends["green"])
    assert members() == 2
    fill("blue")
    fill("second", blue)
    eventually(lambda: members() == 1)
    assert_clean(traffic)
    fill("second")
    eventually(lambda: members() == 0 and proxy.get(host=HOST).status == 503)
