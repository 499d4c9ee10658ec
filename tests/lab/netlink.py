"""The few rtnetlink requests that the lab needs, so that it runs without the `ip` program.

Each acts on the network namespace of the calling thread.
"""

import ipaddress
import os
import socket
import struct

RTM_NEWLINK, RTM_DELLINK, RTM_NEWADDR, RTM_NEWROUTE = 16, 17, 20, 24
REQUEST_WITH_ACK, CREATE = 0x5, 0x600
IFLA_ADDRESS, IFLA_IFNAME, IFLA_MASTER, IFLA_LINKINFO, IFLA_NET_NS_FD = 1, 3, 10, 18, 28
IFLA_INFO_KIND, IFLA_INFO_DATA, VETH_INFO_PEER = 1, 2, 1
IFA_ADDRESS, IFA_LOCAL, IFA_F_NODAD = 1, 2, 2
RTA_DST, RTA_OIF, RTA_GATEWAY = 1, 4, 5
TABLE_MAIN, TABLE_LOCAL, SCOPE_HOST, PROTOCOL_STATIC, RTN_UNICAST, RTN_LOCAL = 254, 255, 254, 4, 1, 2


def set_up(name: str) -> None:
    _request(RTM_NEWLINK, _link(name, up=True))


def add_bridge(name: str) -> None:
    # Without an address of its own, a bridge borrows a port's and loses it when that port goes.
    address = _attribute(IFLA_ADDRESS, bytes.fromhex("020000000001"))
    kind = _attribute(IFLA_LINKINFO, _attribute(IFLA_INFO_KIND, b"bridge"))
    _request(RTM_NEWLINK, _link(name, up=True) + address + kind, CREATE)


def add_veth(name: str, bridge: str, peer: str, peer_namespace: int) -> None:
    other_end = _link(peer, up=False) + _attribute(IFLA_NET_NS_FD, struct.pack("I", peer_namespace))
    info = _attribute(IFLA_INFO_KIND, b"veth")
    info += _attribute(IFLA_INFO_DATA, _attribute(VETH_INFO_PEER, other_end))
    master = _attribute(IFLA_MASTER, _index(bridge))
    _request(RTM_NEWLINK, _link(name, up=True) + master + _attribute(IFLA_LINKINFO, info), CREATE)


def delete_link(name: str) -> None:
    _request(RTM_DELLINK, _link(name, up=False))


def add_address(link: str, cidr: str) -> None:
    address = ipaddress.ip_interface(cidr)
    header = struct.pack("BBBB", _family(address.version), address.network.prefixlen, IFA_F_NODAD, 0)
    attributes = _attribute(IFA_LOCAL, address.packed) + _attribute(IFA_ADDRESS, address.packed)
    _request(RTM_NEWADDR, header + _index(link) + attributes, CREATE)


def add_local_route(cidr: str) -> None:
    """Makes every address of a range this machine's own."""
    network = ipaddress.ip_network(cidr)
    header = _route(network.version, network.prefixlen, TABLE_LOCAL, SCOPE_HOST, RTN_LOCAL)
    attributes = _attribute(RTA_DST, network.network_address.packed) + _attribute(RTA_OIF, _index("lo"))
    _request(RTM_NEWROUTE, header + attributes, CREATE)


def add_default_route(via: str) -> None:
    gateway = ipaddress.ip_address(via)
    header = _route(gateway.version, 0, TABLE_MAIN, 0, RTN_UNICAST)
    _request(RTM_NEWROUTE, header + _attribute(RTA_GATEWAY, gateway.packed), CREATE)


def _family(version: int) -> int:
    return socket.AF_INET if version == 4 else socket.AF_INET6


def _index(link: str) -> bytes:
    return struct.pack("I", socket.if_nametoindex(link))


def _link(name: str, up: bool) -> bytes:
    return struct.pack("BxHiII", 0, 0, 0, up, up) + _attribute(IFLA_IFNAME, name.encode() + b"\0")


def _route(version: int, prefix: int, table: int, scope: int, kind: int) -> bytes:
    return struct.pack("8BI", _family(version), prefix, 0, 0, table, PROTOCOL_STATIC, scope, kind, 0)


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + b"\0" * (-len(value) % 4)


def _request(kind: int, body: bytes, flags: int = 0) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link:
        link.send(struct.pack("IHHII", 16 + len(body), kind, REQUEST_WITH_ACK | flags, 1, 0) + body)
        (error,) = struct.unpack_from("i", link.recv(65536), 16)
    if error:
        raise OSError(-error, os.strerror(-error))
