"""Metrics of the provisioner and the certificate authority."""

from prometheus_client import Counter, Gauge

CERTIFICATE_EXPIRY = Gauge(
    "holdfast_certificate_expiry_timestamp_seconds",
    "When an xDS certificate expires: the CA's, this replica's, or a fleet's.",
    ["certificate"],
)
CERTIFICATE_RENEWAL = Gauge(
    "holdfast_certificate_renewal_timestamp_seconds",
    "When an xDS certificate is due for renewal.",
    ["certificate"],
)
WRITES = Counter("holdfast_provision_writes_total", "Attempts to apply or delete a fleet's object.", ["kind"])
FAILING_FLEETS = Gauge(
    "holdfast_provision_failing_fleets", "Fleets with an object that could not be applied."
)


def show_certificate(certificate: str, renew_at: float, expires_at: float) -> None:
    CERTIFICATE_RENEWAL.labels(certificate).set(renew_at)
    CERTIFICATE_EXPIRY.labels(certificate).set(expires_at)


def forget_certificate(certificate: str) -> None:
    CERTIFICATE_RENEWAL.remove(certificate)
    CERTIFICATE_EXPIRY.remove(certificate)
