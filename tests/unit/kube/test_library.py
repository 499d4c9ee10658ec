import subprocess
import sys

SCRIPT = """
import sys
import controlplane.kube.client
generated = [name for name in sys.modules if ".client.api." in name or ".client.models." in name]
assert not generated, generated[:3]
from kubernetes_asyncio import client, watch
assert client.V1Pod is client.models.V1Pod and client.CoreV1Api and watch.Watch
"""


def test_generated_classes_are_imported_only_when_asked_for():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
