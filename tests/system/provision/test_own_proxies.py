"""Users who run their own Envoys still get mutual TLS."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.lab import eventually, program
from tests.lab import manifests as m

CONTROLLER = "holdfast.dev/own-proxies-test"


def holdfast(*arguments):
    return subprocess.run([program("holdfast"), *arguments], capture_output=True, text=True, timeout=60)


def start_envoy(lab, replica, gateway, folder):
    flags = ["--gateway", gateway, "--xds-address", replica.xds_address, "--certificate-dir", folder]
    return lab.envoy(bootstrap=json.loads(holdfast("bootstrap", *flags).stdout))


def site(namespace, backend):
    return [
        m.gateway_class("own-proxies", CONTROLLER),
        m.gateway("gw", namespace, gateway_class="own-proxies"),
        m.http_route("route", namespace),
        *m.backed_service("svc", namespace, backend),
    ]


def test_without_provisioning_an_identity_is_made_only_on_request(lab, cluster, namespace, tmp_path):
    cluster.apply([site(namespace, lab.backend()), m.gateway("asks", namespace, gateway_class="own-proxies")])
    replica = lab.replica(cluster, "--gateway-controller", CONTROLLER, namespace=namespace, insecure=False)

    cluster.patch(
        "Gateway", "asks", namespace, {"metadata": {"annotations": {"holdfast.dev/identity": "true"}}}
    )
    secret = eventually(lambda: cluster.get("Secret", "holdfast-gateway-asks", namespace))
    for name, content in secret["data"].items():
        (tmp_path / name).write_bytes(base64.b64decode(content))
    assert start_envoy(lab, replica, f"{namespace}/asks", tmp_path).get().status == 404

    where = ["--kubeconfig", cluster.kubeconfig(), "--namespace", namespace]
    issued = holdfast(
        "identity", "--gateway", f"{namespace}/gw", "--certificate-dir", tmp_path / "gw", *where
    )
    assert issued.returncode == 0, issued.stderr
    assert start_envoy(lab, replica, f"{namespace}/gw", tmp_path / "gw").get().status == 200

    names = {each["metadata"]["name"] for each in cluster.list("Secret", namespace)}
    assert names == {"holdfast-ca", "holdfast-gateway-asks"}
    assert not cluster.list("Deployment", namespace)
    cluster.delete("GatewayClass", "own-proxies")


def test_from_files_a_ca_in_the_state_folder_admits_present_and_past_bootstraps(lab, tmp_path):
    (tmp_path / "site.yaml").write_text(yaml.safe_dump_all(site("default", lab.backend())))
    replica = lab.replica(
        None, "--from", tmp_path / "site.yaml", "--gateway-controller", CONTROLLER, insecure=False
    )
    folder = tmp_path / "identity"
    holdfast(
        "identity",
        "--gateway",
        "default/gw",
        "--certificate-dir",
        folder,
        "--ca-dir",
        replica.state_dir / "ca",
    )
    assert start_envoy(lab, replica, "default/gw", folder).get().status == 200

    # Proxies outlive upgrades with the bootstrap that they started from. Add a sample when it changes.
    host, _, port = replica.xds_address.partition(":")
    for sample in sorted(Path(__file__).with_name("bootstraps").iterdir()):
        text = sample.read_text().replace("192.0.2.1", host).replace("18000", port)
        old = lab.envoy(bootstrap=json.loads(text.replace("/etc/holdfast/identity", str(folder))))
        assert old.get().status == 200, sample.name


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("bootstrap", "exactly one of --gateway"),
        ("bootstrap --gateway web", "NAMESPACE/NAME"),
        ("bootstrap --gateway a/b --xds-address holdfast", "'holdfast' is not HOST:PORT"),
        ("bootstrap --gateway a/b --metrics-address 0.0.0.0:19001", "needs an admin address"),
        ("identity --gateway a/b --certificate-dir {0}/out --ca-dir {0}", "tls.crt: No such file"),
        ("identity --gateway a/b --certificate-dir {0} --ca-dir {0}", "must not be the CA's folder"),
    ],
)
def test_a_mistake_gets_one_clear_line(arguments, complaint, tmp_path):
    result = holdfast(*arguments.format(tmp_path).split())
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr
    assert result.stderr.count("\n") == 1
