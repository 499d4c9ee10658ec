"""The stages that lower Gateway API objects into the plan, in the order of data flow."""

from controlplane.translate.gateway.attachment import AttachmentStages
from controlplane.translate.gateway.backend_tls import BackendTlsStages
from controlplane.translate.gateway.conflicts import ConflictStages
from controlplane.translate.gateway.owner_status import OwnerStatusStages
from controlplane.translate.gateway.owners import OwnerStages
from controlplane.translate.gateway.references import References
from controlplane.translate.gateway.routes import RouteStages
from controlplane.translate.gateway.sites import SiteStage
from controlplane.translate.plan import Plan


def add_gateway_stages(plan: Plan) -> None:
    references = References(plan)
    owners = OwnerStages(plan, references)
    conflicts = ConflictStages(plan, owners.owners)
    policies = BackendTlsStages(plan, references)
    attachment = AttachmentStages(plan, references, owners)
    routes = RouteStages(plan, references, attachment, policies)
    SiteStage(plan, routes.offers)
    policies.add_status_stage()
    OwnerStatusStages(plan, owners, conflicts, routes.attached)
