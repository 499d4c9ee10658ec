"""The certificate authority for xDS, and the certificates that it signs. No I/O."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from controlplane.envoy.bootstrap import CONTROL_PLANE_HOST, CONTROL_PLANE_URI

_CA_LIFETIME = 10 * 365 * 86400
# Certificates start this far in the past, for the sake of nodes whose clocks are behind.
_BACKDATE = 300

_Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


class UnusableCertificateError(ValueError):
    """The message says what is wrong, and never quotes the input."""


def fleet_uri(fleet: str) -> str:
    return f"spiffe://holdfast/{fleet}"


@dataclass(frozen=True)
class Issued:
    """One end's credentials, as PEM."""

    chain: bytes
    key: bytes = field(repr=False)
    bundle: bytes
    """The CAs by which to judge the other end."""
    renew_at: float
    expires_at: float


class CertificateAuthority:
    def __init__(self, chain: bytes, key: bytes, bundle: bytes = b"") -> None:
        """`chain` starts with the signing certificate. `bundle` holds further CAs to trust."""
        self._chain = _read_certificates(chain, "tls.crt")
        self._certificate = self._chain[0]
        self._key = _read_key(key, self._certificate)
        if not _may_sign(self._certificate):
            raise UnusableCertificateError("tls.crt is not a CA certificate that may sign others")
        others = _read_certificates(bundle, "ca.crt") if bundle.strip() else []
        trusted = list(dict.fromkeys([*self._chain, *others]))
        # gRPC accepts only a chain that ends in a self-signed certificate.
        if not any(_signed_by(self._chain[-1], root) for root in trusted if root.subject == root.issuer):
            raise UnusableCertificateError("the root that tls.crt chains to is in neither tls.crt nor ca.crt")
        self.chain = _pem(*self._chain)
        self.key = _key_pem(self._key)
        self.bundle = _pem(*trusted)
        self.expires_at = min(link.not_valid_after_utc.timestamp() for link in self._chain)
        self.renew_at = _renewal_time(self._certificate)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CertificateAuthority) and (self.chain, self.bundle) == (
            other.chain,
            other.bundle,
        )

    @classmethod
    def create(cls, lifetime: float = _CA_LIFETIME, now: float | None = None) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        # Two CAs of one name in a bundle would make verification depend on their order.
        suffix = x509.SubjectKeyIdentifier.from_public_key(key.public_key()).digest[:6].hex()
        return cls(_self_signed(key, _name(f"Holdfast xDS CA {suffix}"), lifetime, now), _key_pem(key))

    def extended(self) -> "CertificateAuthority":
        """The same name and key with a new lifetime, so that old and new certificates trust each other."""
        chain = _self_signed(self._key, self._certificate.subject, _CA_LIFETIME, None)
        return CertificateAuthority(chain, self.key, self.bundle.removeprefix(self.chain))

    def issue_proxy(self, fleet: str, lifetime: float, now: float | None = None) -> Issued:
        names = [x509.UniformResourceIdentifier(fleet_uri(fleet))]
        return self._issue("Holdfast proxy", names, ExtendedKeyUsageOID.CLIENT_AUTH, lifetime, now)

    def issue_server(self, lifetime: float, now: float | None = None) -> Issued:
        names = [x509.UniformResourceIdentifier(CONTROL_PLANE_URI), x509.DNSName(CONTROL_PLANE_HOST)]
        return self._issue("Holdfast control plane", names, ExtendedKeyUsageOID.SERVER_AUTH, lifetime, now)

    def recognise(self, fleet: str, chain: bytes, key: bytes) -> Issued | None:
        """Stored credentials, if they are whole and this CA issued them to this fleet."""
        try:
            leaf = _read_certificates(chain, "tls.crt")[0]
            _read_key(key, leaf)
            names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (ValueError, x509.ExtensionNotFound):
            return None
        if names.get_values_for_type(x509.UniformResourceIdentifier) != [fleet_uri(fleet)]:
            return None
        return self._credentials(leaf, key) if _signed_by(leaf, self._certificate) else None

    def _issue(
        self,
        common_name: str,
        names: Sequence[x509.GeneralName],
        usage: x509.ObjectIdentifier,
        lifetime: float,
        now: float | None,
    ) -> Issued:
        key = ec.generate_private_key(ec.SECP256R1())
        builder = (
            _builder(key, _name(common_name), self._certificate.subject, lifetime, now, ca=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
        )
        for extension in self._certificate.extensions:
            if isinstance(extension.value, x509.SubjectKeyIdentifier):
                issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
                builder = builder.add_extension(issuer, critical=False)
        return self._credentials(builder.sign(self._key, hashes.SHA256()), _key_pem(key))

    def _credentials(self, leaf: x509.Certificate, key: bytes) -> Issued:
        intermediates = (link for link in self._chain if link.subject != link.issuer)
        expires_at = leaf.not_valid_after_utc.timestamp()
        return Issued(_pem(leaf, *intermediates), key, self.bundle, _renewal_time(leaf), expires_at)


def _renewal_time(certificate: x509.Certificate) -> float:
    """A third of the way through its life, which leaves two thirds to outlast an outage.

    It depends on the certificate alone, so that replicas with different settings agree.
    """
    end = certificate.not_valid_after_utc.timestamp()
    issued = min(certificate.not_valid_before_utc.timestamp() + _BACKDATE, end)
    return issued + (end - issued) / 3


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    key: _Key, subject: x509.Name, issuer: x509.Name, lifetime: float, now: float | None, *, ca: bool
) -> x509.CertificateBuilder:
    start = int(time.time() if now is None else now)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=ca,
        crl_sign=ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(start - _BACKDATE, UTC))
        .not_valid_after(datetime.fromtimestamp(start + lifetime, UTC))
        .add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _self_signed(key: _Key, name: x509.Name, lifetime: float, now: float | None) -> bytes:
    return _pem(_builder(key, name, name, lifetime, now, ca=True).sign(key, hashes.SHA256()))


def _may_sign(certificate: x509.Certificate) -> bool:
    values = [extension.value for extension in certificate.extensions]
    is_ca = any(isinstance(value, x509.BasicConstraints) and value.ca for value in values)
    return is_ca and all(value.key_cert_sign for value in values if isinstance(value, x509.KeyUsage))


def _signed_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _read_certificates(pem: bytes, entry: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion):
        raise UnusableCertificateError(f"{entry} holds no readable PEM certificate") from None


def _read_key(pem: bytes, certificate: x509.Certificate) -> _Key:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise UnusableCertificateError("tls.key holds no readable, unencrypted PEM key") from None
    if not isinstance(key, _Key):
        raise UnusableCertificateError("tls.key must be an RSA or ECDSA key")
    if key.public_key() != certificate.public_key():
        raise UnusableCertificateError("tls.key does not belong to the first certificate in tls.crt")
    return key


def _pem(*certificates: x509.Certificate) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def _key_pem(key: _Key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
