"""The offers of all routes to one hostname, merged into a virtual host or a chain."""

from operator import itemgetter

from controlplane.model.listeners import Chain, ForwardStream, ListenerKey
from controlplane.model.routes import HostKey, Rule, VirtualHost
from controlplane.objects.meta import Key
from controlplane.translate.gateway.routes import Offer
from controlplane.translate.graph import Index, Table
from controlplane.translate.hostnames import covering
from controlplane.translate.plan import GATEWAY_RANK, ChainOffer, Claim, Plan, Site


class SiteStage:
    def __init__(self, plan: Plan, offers: Index[Site, Offer]) -> None:
        self._plan = plan
        self._offers = offers
        Table(plan.graph, self._site, offers, plan.claims)

    def _site(self, site: Site) -> None:
        if not self._offers.get(site) and not self._plan.claims.get(site):
            return
        family = [site, *(site._replace(hostname=hostname) for hostname in covering(site.hostname)[1:])]
        # Listener isolation: a hostname belongs to the most specific listener, and to its routes alone.
        for claimed in family:
            if claim := self._plan.claims.get(claimed):
                break
        else:
            return
        listener = (claim.owner, claim.listener)
        if claimed != site and all(offer.listener != listener for offer in self._offers.get(site)):
            return
        offers = self._offers_to(claim, family) if claim.serving else []
        if claim.protocol in ("HTTP", "HTTPS"):
            secure = claim.protocol == "HTTPS"
            # With no chain of its own, 421 would send the client round in circles.
            chain = claimed.hostname if secure and claim.serving else None
            host = VirtualHost(_ordered_rules(offers), secure, chain)
            self._plan.gateway_hosts.emit(HostKey(site.fleet, site.port, site.hostname), host)
        elif claim.serving:
            # A stream cannot be shared out by what it carries, so the best route takes it all.
            stream = ForwardStream(offers[0].targets if offers else ())
            port = ListenerKey(site.fleet, site.port, site.udp)
            self._plan.chains.emit(port, ChainOffer(GATEWAY_RANK, Chain(site.hostname, stream, claim.tls)))

    def _offers_to(self, claim: Claim, family: list[Site]) -> list[Offer]:
        """Best first. The proxy picks one host and never falls back, so wildcards' offers are included."""
        best: dict[Key, Offer] = {}
        for site in family:
            for offer in self._offers.get(site):
                if offer.listener == (claim.owner, claim.listener):
                    best.setdefault(offer.route, offer)
        return sorted(best.values(), key=lambda offer: (offer.specificity, offer.seniority, offer.route))


def _ordered_rules(offers: list[Offer]) -> tuple[Rule, ...]:
    ranked = [((offer.specificity, precedence), rule) for offer in offers for precedence, rule in offer.rules]
    # The sort is stable, so ties go to the older route and then to the earlier rule.
    ranked.sort(key=itemgetter(0))
    return tuple(rule for _, rule in ranked)
