"""Mutual TLS: the server's changing certificate, and the fleet that a client's certificate names."""

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_URI_PREFIX = "spiffe://holdfast/"
CONTROL_PLANE_URI = f"{_URI_PREFIX}control-plane"


def fleet_uri(fleet: str) -> str:
    return _URI_PREFIX + fleet


@dataclass(frozen=True)
class ServerIdentity:
    """All as PEM."""

    trust: bytes
    """The authorities that a proxy's certificate may chain to."""
    chain: bytes
    private_key: bytes = field(repr=False)


class Credentials(Protocol):
    def current(self) -> ServerIdentity | None:
        """None while not known. Called on one of gRPC's threads, before each handshake."""


@dataclass(frozen=True)
class ClientIdentity:
    fleet: str
    expires: float
    """Seconds since the Unix epoch."""


def server_credentials(credentials: Credentials) -> grpc.ServerCredentials:
    in_use = credentials.current()

    def fetch() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        identity = credentials.current()
        if identity is None or identity == in_use:
            return None
        in_use = identity
        return _configuration(identity)

    initial = _configuration(in_use or _trusting_nobody())
    # The stubs do not know that None from the fetcher means "unchanged".
    return grpc.dynamic_ssl_server_credentials(initial, fetch, require_client_authentication=True)  # type: ignore[arg-type]


def _configuration(identity: ServerIdentity) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(identity.private_key, identity.chain)], identity.trust)


def _trusting_nobody() -> ServerIdentity:
    """gRPC binds no port without a certificate. This one trusts only its own key, which signs nothing."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "holdfast has no certificate yet")])
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now, now)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    private_key = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return ServerIdentity(certificate, certificate, private_key)


def client_identity(auth_context: Mapping[str, Iterable[bytes]]) -> ClientIdentity | None:
    """Read the certificate that gRPC verified. None unless it names exactly one fleet."""
    pem = next(iter(auth_context.get("x509_pem_cert", ())), b"")
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound, x509.DuplicateExtension):
        return None
    uris = [
        uri
        for uri in names.get_values_for_type(x509.UniformResourceIdentifier)
        if uri.startswith(_URI_PREFIX)
    ]
    if len(uris) != 1 or uris[0] == CONTROL_PLANE_URI:
        return None
    return ClientIdentity(uris[0].removeprefix(_URI_PREFIX), certificate.not_valid_after_utc.timestamp())
