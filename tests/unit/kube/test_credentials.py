"""Finding credentials, and finding them again."""

import json
import logging
import subprocess
import sys

import pytest
from aiohttp import web

from controlplane.errors import UserError
from controlplane.kube import credentials, service_account
from controlplane.kube.client import KubeClient
from controlplane.kube.credentials import Credentials
from controlplane.kube.errors import Unauthorized
from tests.lab import Authority


@pytest.fixture(autouse=True)
def no_ambient_cluster(monkeypatch, tmp_path):
    monkeypatch.setattr(credentials, "_SHORTEST_REREAD_PERIOD", 0)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)


async def complaint(path):
    with pytest.raises(UserError) as caught:
        await KubeClient.connect(path)
    text = str(caught.value)
    assert "\n" not in text and "hush" not in text
    return text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no current-context"),
        ("just words", "not a kubeconfig"),
        ("users:\n- token: hush: [", "line 2 is not valid YAML"),
        ("current-context: gone", "name gone"),
        ("current-context: x\ncontexts: 7", "malformed"),
        (
            "current-context: x\ncontexts: [{name: x, context: {user: u}}]\nusers: [{name: u, token: hush}]",
            r"users[u]",
        ),
    ],
)
async def test_a_malformed_kubeconfig_is_one_line_without_its_secrets(tmp_path, content, cause):
    (tmp_path / "config").write_text(content)
    text = await complaint(tmp_path / "config")
    assert str(tmp_path / "config") in text and cause in text


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"server": "192.0.2.1:6443"}, "must be a URL"),
        ({"certificate-authority": "missing.crt"}, "missing.crt"),
        ({"certificate-authority-data": "aHVzaA=="}, "cannot be read"),
        ({"user": {"tokenFile": "missing.token"}}, "missing.token"),
        ({"user": {"token": "hush\nhush"}}, "line break"),
        ({"user": {"exec": {"command": "no-such-plugin", "apiVersion": "v1"}}}, "not installed"),
    ],
)
async def test_an_unusable_part_is_named(kubeconfig, parts, cause):
    assert cause in await complaint(kubeconfig(**parts))


async def test_no_kubeconfig_says_what_to_pass(tmp_path):
    assert "--kubeconfig" in await complaint(None)
    assert "does not exist" in await complaint(tmp_path / "absent")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_the_installation_is_known_without_the_server(kubeconfig, monkeypatch, tmp_path, encoding):
    (tmp_path / "empty").touch()
    monkeypatch.setenv(
        "KUBECONFIG", f"{tmp_path / 'absent'}:{tmp_path / 'empty'}:{kubeconfig(encoding=encoding)}"
    )
    client = await KubeClient.connect(None)
    await client.close()
    assert (client.installation, client.namespace) == ("https://192.0.2.1:6443", "edge")
    assert not logging.getLogger("kubernetes_asyncio.client.rest").isEnabledFor(logging.DEBUG)


@pytest.fixture
def account(monkeypatch, tmp_path):
    (tmp_path / "token").write_text("first")
    (tmp_path / "namespace").write_text("edge\n")
    (tmp_path / "ca.crt").write_text(Authority().pem)
    monkeypatch.setattr(service_account, "FOLDER", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    return tmp_path


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("token", None, "/token"),
        ("token", "\n", "empty"),
        ("token", "hush\nhush", "line break"),
        ("ca.crt", None, "/ca.crt"),
        ("ca.crt", "", "cannot be read"),
    ],
)
async def test_an_unusable_part_of_a_service_account_is_named(account, file, content, cause):
    (account / file).unlink()
    if content is not None:
        (account / file).write_text(content)
    assert cause in await complaint(None)


def test_a_pod_does_without_the_generated_client(account):
    script = f"""
import asyncio, pathlib, sys
import controlplane.cli.main, controlplane.daemon
from controlplane.kube import credentials, service_account
service_account.FOLDER = pathlib.Path({str(account)!r})
print(asyncio.run(credentials.Credentials.find(None)).namespace, "kubernetes_asyncio" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "edge False\n"


async def test_a_pod_rereads_its_token_and_survives_a_half_written_one(account):
    token = account / "token"
    found = await Credentials.find(None)
    assert (found.server, found.namespace) == ("https://[fd00::1]:443", "edge")

    for content, expected in (("", "Bearer first"), ("second\n", "Bearer second")):
        token.write_text(content)
        await found.reread()
        assert found.authorization == expected


async def test_a_switch_of_context_does_not_send_us_another_clusters_token(kubeconfig):
    path = kubeconfig()
    found = await Credentials.find(path)
    config = json.loads(path.read_text())
    config["users"].append({"name": "other", "user": {"token": "other"}})
    config["contexts"].append({"name": "other", "context": {"cluster": "c", "user": "other"}})
    path.write_text(json.dumps(config | {"current-context": "other"}))
    await found.reread()
    assert found.authorization == "Bearer hush"


def plugin(token_file):
    reply = json.dumps({"apiVersion": "v1", "kind": "ExecCredential", "status": {"token": "TOKEN"}})
    script = f"print({reply!r}.replace('TOKEN', open({str(token_file)!r}).read()))"
    return {"exec": {"apiVersion": "v1", "command": sys.executable, "args": ["-IS", "-c", script]}}


@pytest.mark.parametrize("user", [lambda path: {"tokenFile": str(path)}, plugin], ids=["tokenFile", "exec"])
async def test_a_refused_token_is_replaced_within_the_request(connect, tmp_path, user):
    async def check(request):
        return {} if request.headers["Authorization"] == f"Bearer {valid}" else web.Response(status=401)

    token = tmp_path / "token"
    token.write_text(valid := "old")
    client = await connect(check, user(token))
    assert await client.request("GET", "/") == b"{}"
    valid = "new"
    with pytest.raises(Unauthorized):
        await client.request("GET", "/")
    token.write_text("new")
    assert await client.request("GET", "/") == b"{}"


async def test_a_failing_plugin_fails_requests_and_not_the_start(connect, tmp_path):
    async def accept(request):
        return {}

    client = await connect(accept, plugin(tmp_path / "token"))
    with pytest.raises(Unauthorized, match="cannot get credentials"):
        await client.request("GET", "/")
    (tmp_path / "token").write_text("now")
    assert await client.request("GET", "/") == b"{}"
