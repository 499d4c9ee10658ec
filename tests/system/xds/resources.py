"""Small Envoy configurations, built without the product's renderer."""

from datetime import timedelta

from envoy_data_plane.envoy.config.cluster import v3 as clusters
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.endpoint import v3 as endpoint
from envoy_data_plane.envoy.config.listener import v3 as listeners
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.filters.http.router import v3 as router
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as manager
from envoy_data_plane.envoy.extensions.filters.network.tcp_proxy import v3 as tcp
from envoy_data_plane.envoy.extensions.transport_sockets.tls import v3 as tls

from controlplane.envoy.encoding import encode, pack
from controlplane.xds.resource import Resource, ResourceKey, ResourceType

ADS = core.ConfigSource(
    ads=core.AggregatedConfigSource(),
    resource_api_version=core.ApiVersion.V3,
    initial_fetch_timeout=timedelta(0),
)


def _one(kind, name, message, uses=()):
    return {ResourceKey(kind, name): Resource.of(encode(message), uses)}


def _address(host, port):
    return core.Address(socket_address=core.SocketAddress(address=host, port_value=port))


def _tls_socket(context):
    return core.TransportSocket(name="tls", typed_config=pack(context))


def _from_sds(name):
    return tls.SdsSecretConfig(name=name, sds_config=ADS)


def without(resources):
    return dict.fromkeys(resources)


def cluster(name, timeout=1, trust=None):
    message = clusters.Cluster(
        name=name,
        type=clusters.ClusterDiscoveryType.EDS,
        connect_timeout=timedelta(seconds=timeout),
        eds_cluster_config=clusters.ClusterEdsClusterConfig(eds_config=ADS),
    )
    if trust:
        common = tls.CommonTlsContext(validation_context_sds_secret_config=_from_sds(trust))
        message.transport_socket = _tls_socket(tls.UpstreamTlsContext(common_tls_context=common))
    return _one(ResourceType.CLUSTER, name, message)


def endpoints(name, *backends):
    hosts = [
        endpoint.LbEndpoint(endpoint=endpoint.Endpoint(address=_address(backend.address, backend.port)))
        for backend in backends
    ]
    message = endpoint.ClusterLoadAssignment(
        cluster_name=name, endpoints=[endpoint.LocalityLbEndpoints(lb_endpoints=hosts)]
    )
    return _one(ResourceType.ENDPOINTS, name, message)


def service(name, backend, **options):
    return cluster(name, **options) | endpoints(name, backend)


def table(name, *, broken=False, **cluster_by_host):
    """A `broken` table has a domain twice, which Envoy refuses."""
    hosts = [
        route.VirtualHost(
            name=host,
            domains=[host, host] if broken else [host],
            routes=[route.Route(match=route.RouteMatch(prefix="/"), route=route.RouteAction(cluster=target))],
        )
        for host, target in cluster_by_host.items()
    ]
    message = route.RouteConfiguration(name=name, virtual_hosts=hosts)
    return _one(ResourceType.ROUTES, name, message, cluster_by_host.values())


def scope(key, table_name):
    fragment = route.ScopedRouteConfigurationKeyFragment(string_key=key)
    message = route.ScopedRouteConfiguration(
        name=key,
        route_configuration_name=table_name,
        key=route.ScopedRouteConfigurationKey(fragments=[fragment]),
    )
    return _one(ResourceType.SCOPE, key, message)


def _listener(port, config, uses=(), secret=None, address="0.0.0.0"):
    chain = listeners.FilterChain(filters=[listeners.Filter(name="filter", typed_config=pack(config))])
    if secret:
        common = tls.CommonTlsContext(tls_certificate_sds_secret_configs=[_from_sds(secret)])
        chain.transport_socket = _tls_socket(tls.DownstreamTlsContext(common_tls_context=common))
    message = listeners.Listener(name=f"port-{port}", address=_address(address, port), filter_chains=[chain])
    return _one(ResourceType.LISTENER, message.name, message, uses)


def _manager(**routes):
    filters = [manager.HttpFilter(name="router", typed_config=pack(router.Router()))]
    return manager.HttpConnectionManager(stat_prefix="http", http_filters=filters, **routes)


def http_listener(port, table_name, **options):
    return _listener(
        port, _manager(rds=manager.Rds(route_config_name=table_name, config_source=ADS)), **options
    )


def scoped_listener(port):
    """Picks its table by the header x-scope."""
    extractor = manager.ScopedRoutesScopeKeyBuilderFragmentBuilderHeaderValueExtractor(
        name="x-scope", index=0
    )
    fragment = manager.ScopedRoutesScopeKeyBuilderFragmentBuilder(header_value_extractor=extractor)
    scoped = manager.ScopedRoutes(
        name=f"scopes-{port}",
        scope_key_builder=manager.ScopedRoutesScopeKeyBuilder(fragments=[fragment]),
        rds_config_source=ADS,
        scoped_rds=manager.ScopedRds(scoped_rds_config_source=ADS),
    )
    return _listener(port, _manager(scoped_routes=scoped))


def tcp_listener(port, target):
    return _listener(port, tcp.TcpProxy(stat_prefix="tcp", cluster=target), [target])


def certificate(name, chain, key):
    pair = tls.TlsCertificate(
        certificate_chain=core.DataSource(inline_string=chain), private_key=core.DataSource(inline_string=key)
    )
    return _one(ResourceType.SECRET, name, tls.Secret(name=name, tls_certificate=pair))


def trust(name, authority):
    context = tls.CertificateValidationContext(trusted_ca=core.DataSource(inline_string=authority.pem))
    return _one(ResourceType.SECRET, name, tls.Secret(name=name, validation_context=context))


def site(name, backend, **options):
    """Port 80, whose host `a` goes to one cluster."""
    return http_listener(80, "main") | table("main", a=name) | service(name, backend, **options)
