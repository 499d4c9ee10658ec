"""Moves an encoded listener to another port, for `holdfast dev`."""

from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.listener import v3 as listeners

from controlplane.envoy.encoding import encode
from controlplane.xds.resource import Resource


def rebound(listener: Resource, port: int) -> Resource:
    """Protobuf merges what is appended, so all but the port stays as it was."""
    address = core.Address(socket_address=core.SocketAddress(port_value=port))
    return Resource.of(listener.body + encode(listeners.Listener(address=address)), listener.clusters)
