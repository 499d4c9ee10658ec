import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from controlplane.errors import UserError
from controlplane.provision.authority import Authority
from controlplane.provision.ca_storage import ca_from_entries, create_ca_folder, entries_of, read_ca_folder
from controlplane.provision.certificates import CertificateAuthority, UnusableCertificateError

FLEET = "gateway/shop/web"
DAY = 86400


def rsa_ca(name, issuer=None):
    key = rsa.generate_private_key(65537, 2048)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    now = datetime.now(UTC)
    issuer_certificate, issuer_key = issuer or (None, key)
    certificate = (
        x509.CertificateBuilder(
            issuer_certificate.subject if issuer_certificate else subject,
            subject,
            key.public_key(),
            1,
            now,
            now + timedelta(days=1),
        )
        .add_extension(x509.BasicConstraints(True, None), critical=True)
        .sign(issuer_key, hashes.SHA256())
    )
    return certificate, key


def pem(item):
    if isinstance(item, x509.Certificate):
        return item.public_bytes(serialization.Encoding.PEM)
    layout = serialization.PrivateFormat.TraditionalOpenSSL
    return item.private_bytes(serialization.Encoding.PEM, layout, serialization.NoEncryption())


def test_a_certificate_is_renewed_with_two_thirds_of_its_life_left():
    issued = CertificateAuthority.create().issue_proxy(FLEET, 90 * DAY, now=1_800_000_000)
    assert issued.renew_at == 1_800_000_000 + 30 * DAY
    assert issued.expires_at == 1_800_000_000 + 90 * DAY


def test_only_whole_credentials_of_this_ca_and_fleet_are_recognised():
    ca = CertificateAuthority.create()
    issued, other = ca.issue_proxy(FLEET, DAY), ca.issue_proxy(FLEET, DAY)
    assert ca.recognise(FLEET, issued.chain, issued.key) == issued
    assert ca.recognise("gateway/shop/other", issued.chain, issued.key) is None
    assert ca.recognise(FLEET, issued.chain, other.key) is None
    assert ca.recognise(FLEET, issued.chain[:200], issued.key) is None
    assert CertificateAuthority.create().recognise(FLEET, issued.chain, issued.key) is None


def test_an_extended_ca_recognises_what_it_issued_before():
    ca = CertificateAuthority.create(lifetime=DAY)
    issued, extended = ca.issue_proxy(FLEET, DAY), ca.extended()
    assert extended.expires_at > ca.expires_at + 3000 * DAY
    assert extended.recognise(FLEET, issued.chain, issued.key)
    assert extended.bundle == extended.chain


def test_a_supplied_intermediate_is_sent_with_each_certificate_and_needs_its_root():
    root = rsa_ca("root")
    certificate, key = rsa_ca("intermediate", root)
    issued = CertificateAuthority(pem(certificate), pem(key), pem(root[0])).issue_server(DAY)
    assert x509.load_pem_x509_certificates(issued.chain)[1:] == [certificate]
    assert root[0] in x509.load_pem_x509_certificates(issued.bundle)
    with pytest.raises(UnusableCertificateError, match="the root"):
        CertificateAuthority(pem(certificate), pem(key))


def test_a_ca_saved_on_windows_is_the_same_ca():
    ca = CertificateAuthority.create()
    saved = {name: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") for name, text in entries_of(ca).items()}
    assert ca_from_entries(saved) == ca


def test_an_unusable_ca_is_refused_with_its_cause():
    ca = CertificateAuthority.create()
    leaf = ca.issue_server(DAY)
    cases = {
        "no readable PEM certificate": {"tls.key": ca.key},
        "no readable, unencrypted PEM key": {"tls.crt": ca.chain, "tls.key": ca.key[:100]},
        "does not belong": {"tls.crt": ca.chain, "tls.key": leaf.key},
        "not a CA": {"tls.crt": leaf.chain, "tls.key": leaf.key},
        "expired": entries_of(CertificateAuthority.create(DAY, now=time.time() - 2 * DAY)),
    }
    for cause, entries in cases.items():
        with pytest.raises(UnusableCertificateError, match=cause):
            ca_from_entries(entries)


def test_keys_are_not_printed():
    ca = CertificateAuthority.create()
    assert "PRIVATE" not in repr(ca) + repr(ca.issue_proxy(FLEET, DAY))


def test_the_ca_survives_a_checkpoint_and_a_damaged_one_is_ignored():
    first, second, third = Authority(), Authority(), Authority()
    first.adopt(CertificateAuthority.create())
    second.restore(first.export())
    third.restore(first.export()[:-40])
    assert second.ca == first.ca
    assert second.current().trust == first.ca.bundle
    assert not third.known
    assert third.current() is None


def test_a_ca_folder_is_made_once_and_kept_private(tmp_path):
    create_ca_folder(tmp_path / "ca")
    made = read_ca_folder(tmp_path / "ca")
    create_ca_folder(tmp_path / "ca")
    assert read_ca_folder(tmp_path / "ca") == made
    assert (tmp_path / "ca" / "tls.key").stat().st_mode & 0o077 == 0


def test_half_a_ca_folder_is_reported_and_not_overwritten(tmp_path):
    (tmp_path / "tls.crt").write_text("mine")
    create_ca_folder(tmp_path)
    with pytest.raises(UserError, match=r"tls\.key"):
        read_ca_folder(tmp_path)
    assert (tmp_path / "tls.crt").read_text() == "mine"
