"""Throwaway certificate authorities and the certificates that they issue."""

import datetime
import ipaddress
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


@dataclass(frozen=True)
class Certificate:
    x509: x509.Certificate
    key: Key = field(repr=False)

    @property
    def pem(self) -> str:
        return self.x509.public_bytes(serialization.Encoding.PEM).decode()

    @property
    def key_pem(self) -> str:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode()

    def write(self, directory: Path, name: str) -> tuple[Path, Path]:
        certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
        certificate.write_text(self.pem)
        key.write_text(self.key_pem)
        return certificate, key

    def load_into(self, context: ssl.SSLContext) -> ssl.SSLContext:
        with tempfile.TemporaryDirectory() as directory:
            context.load_cert_chain(*self.write(Path(directory), "tls"))
        return context

    def server_context(self) -> ssl.SSLContext:
        return self.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))


class Authority:
    def __init__(self, name: str = "lab authority") -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        builder = (
            _builder(name, key, days=30)
            .issuer_name(_name(name))
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(signs_certificates, critical=True)
        )
        self.certificate = Certificate(builder.sign(key, hashes.SHA256()), key)
        self.pem = self.certificate.pem

    def issue(
        self, *names: str, uris: Sequence[str] = (), days: float = 7, rsa_bits: int | None = None
    ) -> Certificate:
        """A server and client certificate for host names or addresses. Negative `days` has expired."""
        key = (
            rsa.generate_private_key(65537, rsa_bits) if rsa_bits else ec.generate_private_key(ec.SECP256R1())
        )
        alternatives = [*map(_alternative_name, names), *map(x509.UniformResourceIdentifier, uris)]
        usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.certificate.key.public_key())
        builder = (
            _builder(names[0][:64] if names else "lab", key, days)
            .issuer_name(self.certificate.x509.subject)
            .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .add_extension(issuer, critical=False)
        )
        return Certificate(builder.sign(self.certificate.key, hashes.SHA256()), key)


def _builder(name: str, key: Key, days: float) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    end = now + datetime.timedelta(days=days)
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(now, end) - datetime.timedelta(hours=1))
        .not_valid_after(end)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
