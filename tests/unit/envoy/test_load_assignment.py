from envoy_data_plane.envoy.config.endpoint.v3 import ClusterLoadAssignment

from controlplane.envoy.clusters import load_assignment
from controlplane.model import backends


def test_joined_endpoints_read_back_as_an_assignment():
    wanted = [("10.0.0.1", 80), ("fd00::1", 65535)]
    resource = load_assignment("shop", tuple(backends.Endpoint(*each) for each in wanted))
    assignment = ClusterLoadAssignment.parse(resource.body)
    [locality] = assignment.endpoints
    addresses = [member.endpoint.address.socket_address for member in locality.lb_endpoints]
    assert assignment.cluster_name == "shop"
    assert [(each.address, each.port_value) for each in addresses] == wanted
