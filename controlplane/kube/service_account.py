"""Access from inside a Pod.

kubernetes-asyncio could read these files, but any import of it loads its whole generated client, which takes
38 MB and a third of a second.
"""

import os
from pathlib import Path

from controlplane.kube.access import Access, AccessSource

FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")
HOST_VARIABLE, _PORT_VARIABLE = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"


async def read() -> AccessSource:
    named = FOLDER / "namespace"
    return AccessSource(await _load(), _load, named.read_text().strip() if named.exists() else None)


async def _load() -> Access:
    host, port = os.environ[HOST_VARIABLE], os.environ.get(_PORT_VARIABLE)
    if not port:
        raise ValueError(f"{_PORT_VARIABLE} is not set")
    if not (token := (FOLDER / "token").read_text().strip()):
        raise ValueError("the token file is empty")
    # A checkpoint names its cluster by this text.
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Access(server, f"Bearer {token}", str(FOLDER / "ca.crt"))
