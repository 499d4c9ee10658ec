"""A proxy's credentials as the files that its bootstrap reads, from a folder or a mounted Secret."""

import json
import os
import tempfile
from pathlib import Path

from controlplane.envoy.bootstrap import (
    IDENTITY_FILE,
    IDENTITY_SECRET,
    TRUST_FILE,
    TRUST_SECRET,
    Json,
    typed,
)
from controlplane.provision.certificates import Issued


def identity_files(issued: Issued) -> dict[str, bytes]:
    """Envoy reloads only what reaches it through SDS, so the PEM files are repeated as SDS files.

    These hold the PEM itself. That way they work in any folder, and a key changes with its certificate.
    """
    certificate = {"certificate_chain": _inline(issued.chain), "private_key": _inline(issued.key)}
    return {
        "ca.crt": issued.bundle,
        "tls.crt": issued.chain,
        "tls.key": issued.key,
        TRUST_FILE: _sds_file(TRUST_SECRET, validation_context={"trusted_ca": _inline(issued.bundle)}),
        IDENTITY_FILE: _sds_file(IDENTITY_SECRET, tls_certificate=certificate),
    }


def write_folder(folder: Path, issued: Issued) -> None:
    """Each file is renamed into place, which is what makes a running Envoy reload it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in identity_files(issued).items():
        descriptor, draft = tempfile.mkstemp(dir=folder, prefix=".draft-")
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, folder / name)


def _inline(pem: bytes) -> Json:
    return {"inline_string": pem.decode()}


def _sds_file(name: str, **secret: Json) -> bytes:
    resource = typed("transport_sockets.tls.v3.Secret", name=name, **secret)
    return json.dumps({"resources": [resource]}).encode()
