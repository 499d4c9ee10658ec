"""Imports kubernetes_asyncio without its generated API classes and models, until somebody asks for one.

Its packages import all of them at once. We use none, and they take 35 MB and a third of a second.
"""

import importlib
import importlib.util
import sys
from types import ModuleType

_ROOT = "kubernetes_asyncio"


def import_lightly() -> None:
    if _ROOT in sys.modules:
        return
    _, client, _ = (_deferred(f"{_ROOT}{package}") for package in ("", ".client", ".client.models"))
    importlib.import_module(f"{_ROOT}.client.rest")
    # The library's own `config` package expects these two in `client`.
    for module, name in (("configuration", "Configuration"), ("api_client", "ApiClient")):
        setattr(client, name, getattr(importlib.import_module(f"{_ROOT}.client.{module}"), name))


def _deferred(name: str) -> ModuleType:
    """A package whose submodules can be imported, and whose own code runs when a name is missed."""
    spec = importlib.util.find_spec(name)
    if spec is None or (loader := spec.loader) is None:
        raise ModuleNotFoundError(name)
    package = sys.modules[name] = importlib.util.module_from_spec(spec)

    def load(attribute: str) -> object:
        if attribute.startswith("__") and attribute != "__version__":
            raise AttributeError(attribute)
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = load
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)
    return package
