"""A Pod's volumes, as folders that are filled and updated the way the kubelet does it."""

import itertools
import shutil
from collections.abc import Callable
from pathlib import Path

from tests.lab.api import Object
from tests.lab.node.environment import Lookup, Missing, data_of, field_of

Files = dict[str, bytes]

_versions = itertools.count(1)


class Volume:
    def __init__(self, spec: Object, folder: Path, lookup: Lookup, token: Callable[[Object], str]) -> None:
        self.folder = folder
        self.projected = "emptyDir" not in spec
        self._sources = spec["projected"]["sources"] if "projected" in spec else [spec]
        self._lookup, self._request_token = lookup, token
        self._tokens: dict[str, str] = {}
        self._written: Files | None = None
        folder.mkdir(parents=True)

    def refresh(self, pod: Object) -> None:
        """Raises Missing, and leaves the files as they are, if a source does not exist."""
        if self.projected:
            files = {
                path: data for source in self._sources for path, data in self._files(source, pod).items()
            }
            if files != self._written:
                self._write(files)

    def _files(self, source: Object, pod: Object) -> Files:
        if token := source.get("serviceAccountToken"):
            if token["path"] not in self._tokens:
                self._tokens[token["path"]] = self._request_token(token)
            return {token["path"]: self._tokens[token["path"]].encode()}
        if downward := source.get("downwardAPI"):
            items = downward["items"]
            return {item["path"]: field_of(pod, item["fieldRef"]["fieldPath"]).encode() for item in items}
        kind, reference = (
            ("Secret", source["secret"]) if "secret" in source else ("ConfigMap", source["configMap"])
        )
        name, optional = reference.get("secretName") or reference["name"], reference.get("optional", False)
        data = data_of(self._lookup, kind, name, optional)
        if "items" not in reference:
            return data
        if not optional and (
            absent := [item["key"] for item in reference["items"] if item["key"] not in data]
        ):
            raise Missing(f"{kind} {name} has no key {absent[0]}")
        return {item["path"]: data[item["key"]] for item in reference["items"] if item["key"] in data}

    def _write(self, files: Files) -> None:
        """All files change at once, when the `..data` link is renamed into place."""
        version = self.folder / f"..{next(_versions)}"
        version.mkdir()
        for path, data in files.items():
            (version / path).parent.mkdir(parents=True, exist_ok=True)
            (version / path).write_bytes(data)
        current, staged = self.folder / "..data", self.folder / "..data_tmp"
        previous = current.resolve() if current.is_symlink() else None
        staged.symlink_to(version.name)
        staged.replace(current)
        old, new = ({Path(path).parts[0] for path in each} for each in (self._written or (), files))
        for name in new - old:
            (self.folder / name).symlink_to(f"..data/{name}")
        for name in old - new:
            (self.folder / name).unlink()
        if previous:
            shutil.rmtree(previous)
        self._written = files
