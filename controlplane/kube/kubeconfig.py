"""Access through a kubeconfig. Import it only when there is one to read: the library is large."""

import logging
import os
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigLoader

from controlplane.kube.access import Access, AccessSource


async def read_kubeconfig(paths: str, context_name: str | None) -> AccessSource:
    async def load() -> Access:
        # After `kubectl config use-context`, the current context's token is another cluster's.
        return await _access(_merged(paths, context["name"]))

    # At DEBUG the library logs response bodies, Secrets included. What it logs as errors it also raises.
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)
    config = _merged(paths, context_name)
    context: Any = KubeConfigLoader(config, config_base_path=None).current_context
    named = (entry for entry in config["users"] if entry["name"] == context["context"].get("user"))
    user = next((entry.value["user"] or {} for entry in named), {})
    if "exec" in user and not shutil.which(command := user["exec"].get("command", "")):
        raise ValueError(f"the credential plugin {command!r} is not installed")
    # A plugin may need the network, and must not keep us from starting while that is down.
    deferred = [user.pop(plugin) for plugin in ("exec", "auth-provider") if plugin in user]
    first = await _access(config)
    server = urlsplit(first.server)
    if server.scheme not in ("http", "https") or not server.hostname or server.port == 0:
        raise ValueError("the cluster's server must be a URL such as https://host:6443")
    return AccessSource(first, load, context["context"].get("namespace"), not deferred)


async def _access(config: dict[str, Any]) -> Access:
    found = Configuration()
    found.host = ""
    await KubeConfigLoader(config, config_base_path=None).load_and_set(found)
    return Access(
        server=found.host or "",
        authorization=found.api_key.get("BearerToken", ""),
        ca_file=found.ssl_ca_cert,
        cert_file=found.cert_file,
        key_file=found.key_file,
        verify=found.verify_ssl,
        server_name=found.tls_server_name,
        proxy=found.proxy,
    )


def _merged(paths: str, current: str | None = None) -> dict[str, Any]:
    """Merges as kubectl does: the first file to give a name or a current context wins.

    The library's own merger fails on empty and UTF-16 files, and quotes whole entries, keys included,
    in its errors.
    """
    sections: dict[str, dict[str, ConfigNode]] = {"clusters": {}, "contexts": {}, "users": {}}
    for path in map(os.path.expanduser, paths.split(os.pathsep)):
        content = yaml.safe_load(Path(path).read_bytes()) or {}
        if not isinstance(content, dict):
            raise ValueError("it is not a kubeconfig")
        current = current or content.get("current-context")
        for section, entries in sections.items():
            for entry in content.get(section) or ():
                entries.setdefault(entry["name"], ConfigNode(f"{section}[{entry['name']}]", entry, path))
    if not current:
        raise ValueError("it has no current-context")
    merged = {section: list(entries.values()) for section, entries in sections.items()}
    return {**merged, "current-context": current}
