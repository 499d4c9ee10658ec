"""Starts a replica with a mounted service account, as its Deployment does."""

import json
import os
import sys
from importlib.resources import files
from urllib.parse import urlsplit

from controlplane.kube import service_account
from tests.lab import Cluster, Lab


def as_in_a_pod(lab: Lab, cluster: Cluster) -> list[str]:
    """What to put before the command. The program keeps the launcher's process id."""
    account, folder, server = lab.folder("account"), lab.folder("container"), urlsplit(cluster.url)
    (account / "token").write_text(cluster.token("holdfast"))
    (account / "ca.crt").write_text(cluster.authority.pem)
    (folder / "root").mkdir()
    address = {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": str(server.port)}
    plan = {
        "root": str(folder / "root"),
        "hostname": "holdfast",
        "mounts": [(str(service_account.FOLDER), str(account), True)],
        "env": {"PATH": os.environ["PATH"], **address},
        "read_only_root": False,
        "low_ports": False,
    }
    (folder / "plan.json").write_text(json.dumps(plan))
    return [sys.executable, "-IS", str(files("tests.lab.node") / "enter.py"), str(folder / "plan.json")]
