"""Which listener holds each port and hostname.

Between owners the lower rank wins. Within one owner nobody does, as the specification demands.
"""

from typing import NamedTuple

from controlplane.model.listeners import Chain, ListenerKey, ServeHttp
from controlplane.objects.meta import Key
from controlplane.translate.gateway.conditions import Fault
from controlplane.translate.gateway.listeners import CheckedListener
from controlplane.translate.gateway.owners import Owner, Rank
from controlplane.translate.graph import Index, Table, Values
from controlplane.translate.hostnames import ANY_HOST, covering
from controlplane.translate.plan import GATEWAY_RANK, ChainOffer, Claim, Plan, Site


class _Bid(NamedTuple):
    rank: Rank
    listener: str
    protocol: str


def _family(protocol: str) -> str:
    """Protocols of one family can share a port, since SNI tells them apart."""
    return "TLS" if protocol == "HTTPS" else protocol


def _port_of(site: Site) -> ListenerKey:
    return ListenerKey(site.fleet, site.port, site.udp)


class ConflictStages:
    def __init__(self, plan: Plan, owners: Values[Key, Owner]) -> None:
        self._plan = plan
        self._owners = owners
        self._port_bids: Index[ListenerKey, tuple[Rank, str]] = Index(plan.graph)
        self._site_bids: Index[tuple[Site, str], _Bid] = Index(plan.graph)
        self._claimed_within: Index[Site, bool] = Index(plan.graph)
        Table(plan.graph, self._bid, owners)
        self._port_family = Table(plan.graph, self._award_port, self._port_bids)
        self.conflicts = Table(plan.graph, self._resolve, owners)
        """For each owner, one entry per listener."""

    def overlaps_another(self, listener: CheckedListener) -> bool:
        """Whether a client could rightly reuse a TLS connection to this listener for another one's host."""
        if _family(listener.spec.protocol) != "TLS":
            return False
        site = listener.site
        broader = (site._replace(hostname=hostname) for hostname in covering(site.hostname)[1:])
        return bool(self._claimed_within.get(site)) or any(map(self._plan.claims.get, broader))

    def _bid(self, key: Key) -> None:
        if (owner := self._owners.get(key)) is None:
            return
        for listener in owner.listeners:
            if listener.known_protocol:
                spec = listener.spec
                family = _family(spec.protocol)
                self._port_bids.emit(_port_of(listener.site), (owner.rank, family))
                self._site_bids.emit((listener.site, family), _Bid(owner.rank, spec.name, spec.protocol))

    def _award_port(self, port: ListenerKey) -> str | None:
        bids = self._port_bids.get(port)
        best = min((rank for rank, _ in bids), default=None)
        families = [family for rank, family in bids if rank == best]
        return families[0] if len(families) == 1 else None

    def _resolve(self, key: Key) -> tuple[Fault | None, ...] | None:
        if (owner := self._owners.get(key)) is None:
            return None
        conflicts = tuple(self._conflict(owner, listener) for listener in owner.listeners)
        for listener, conflict in zip(owner.listeners, conflicts, strict=True):
            if listener.known_protocol and not conflict:
                self._claim(key, listener)
        return conflicts

    def _conflict(self, owner: Owner, listener: CheckedListener) -> Fault | None:
        if not listener.known_protocol:
            return None
        spec, site = listener.spec, listener.site
        family = _family(spec.protocol)
        if self._port_family.get(_port_of(site)) != family:
            return Fault("ProtocolConflict", f"another listener uses port {spec.port} for another protocol")
        own = _Bid(owner.rank, spec.name, spec.protocol)
        rivals = [bid for bid in self._site_bids.get((site, family)) if bid != own and bid.rank <= own.rank]
        if not rivals:
            return None
        if family in ("TCP", "UDP"):
            return Fault("ProtocolConflict", f"another {family} listener has port {spec.port}")
        hostname = "no hostname" if site.hostname == ANY_HOST else f"hostname {site.hostname}"
        return Fault("HostnameConflict", f"another listener on port {spec.port} has {hostname} too")

    def _claim(self, owner: Key, listener: CheckedListener) -> None:
        plan, spec, site = self._plan, listener.spec, listener.site
        plan.claims.emit(site, Claim(owner, spec.name, spec.protocol, listener.usable, listener.tls))
        for hostname in covering(site.hostname)[1:]:
            self._claimed_within.emit(site._replace(hostname=hostname), True)
        if not listener.usable:
            return
        for material in listener.tls_material:
            plan.use_tls_material(site.fleet, material)
        if spec.protocol in ("HTTP", "HTTPS"):
            chain = Chain(site.hostname if listener.tls else ANY_HOST, ServeHttp(), listener.tls)
            plan.chains.emit(_port_of(site), ChainOffer(GATEWAY_RANK, chain))
