"""The stages that lower Ingresses into the plan."""

from collections.abc import Callable

from controlplane.model.routes import HostKey, VirtualHost
from controlplane.translate.plan import Plan


def add_ingress_stages(plan: Plan) -> Callable[[HostKey], VirtualHost | None]:
    """Returns the stage that makes the served host of what Gateway API and Ingress each planned for it."""
    return lambda key: plan.gateway_hosts.get(key) or plan.ingress_hosts.get(key)
