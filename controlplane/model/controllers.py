"""The names by which a class chooses Holdfast, unless others are set."""

GATEWAY_CONTROLLER = "holdfast.dev/gateway-controller"
INGRESS_CONTROLLER = "holdfast.dev/ingress-controller"
