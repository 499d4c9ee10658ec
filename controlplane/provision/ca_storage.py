"""Where the CA is kept: a Secret, or a folder for those who run without a cluster."""

import errno
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from controlplane.errors import UserError
from controlplane.provision.certificates import CertificateAuthority, UnusableCertificateError


def ca_from_entries(entries: Mapping[str, bytes]) -> CertificateAuthority:
    """The entries are those of a TLS Secret, as cert-manager writes them for a CA."""
    ca = CertificateAuthority(
        entries.get("tls.crt", b""), entries.get("tls.key", b""), entries.get("ca.crt", b"")
    )
    if ca.expires_at < time.time():
        raise UnusableCertificateError("tls.crt has expired")
    return ca


def entries_of(ca: CertificateAuthority) -> dict[str, bytes]:
    return {"tls.crt": ca.chain, "tls.key": ca.key, "ca.crt": ca.bundle}


def read_ca_folder(folder: Path) -> CertificateAuthority:
    try:
        entries = {name: (folder / name).read_bytes() for name in ("tls.crt", "tls.key")}
        if (folder / "ca.crt").exists():
            entries["ca.crt"] = (folder / "ca.crt").read_bytes()
        return ca_from_entries(entries)
    except OSError as error:
        raise UserError(f"cannot read the CA: {error.filename}: {error.strerror}") from None
    except UnusableCertificateError as error:
        raise UserError(f"the CA in {folder} is unusable: {error}") from None


def create_ca_folder(folder: Path) -> None:
    """Does nothing to a folder with something in it. One rename decides a race between processes."""
    try:
        if folder.exists() and any(folder.iterdir()):
            return
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".ca-"))
        try:
            for name, content in entries_of(CertificateAuthority.create()).items():
                (draft / name).touch(mode=0o600)
                (draft / name).write_bytes(content)
            draft.rename(folder.resolve())
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise UserError(f"cannot create a CA in {folder}: {error.strerror}") from None
