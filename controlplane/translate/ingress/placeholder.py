"""The certificate of a class that names none.

Every replica must serve the same bytes, so its key is derived from a constant and anybody can compute it.
It lets a handshake finish for a client that does not verify. It proves nothing.
"""

import functools
import hashlib
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from controlplane.model.backends import Certificate

_SUBJECT = "Holdfast placeholder certificate"


@functools.cache
def placeholder_certificate() -> Certificate:
    key = ec.derive_private_key(int.from_bytes(hashlib.sha224(_SUBJECT.encode()).digest()), ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _SUBJECT)])
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), serial_number=1)
        .not_valid_before(datetime(2020, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(2099, 1, 1, tzinfo=UTC))
        # Even a client that chose to trust it must accept it for no real name, and for signing nothing.
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("placeholder.invalid")]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256(), ecdsa_deterministic=True)
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Certificate("placeholder", signed.public_bytes(pem), private)
