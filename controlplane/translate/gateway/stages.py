"""The stages that lower Gateway API objects into the plan, in the order of data flow."""

from controlplane.translate.plan import Plan


def add_gateway_stages(plan: Plan) -> None:
    pass
