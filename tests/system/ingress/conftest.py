"""One replica and one Envoy serve all these tests. Each test replaces the objects that they serve."""

import contextlib
import functools
import itertools
import socket

import pytest

from tests.ingress_objects import NAMESPACE, as_list, ingress, status_of, translated
from tests.lab import Authority, Lab, eventually
from tests.lab import manifests as m


class Edge:
    """Has the Services a, b and c, each with one backend of that name."""

    def __init__(self, lab):
        self.lab = lab
        self.ca = Authority()
        self.backends = {name: lab.backend(name) for name in "abc"}
        self._folder = lab.folder("manifests")
        self._scenes = itertools.count()
        self._write([m.ingress_class()])
        self.replica = lab.replica(None, "--from", self._folder, "--allow-external-name")
        self.envoy = lab.envoy(self.replica, ingress_class="holdfast", concurrency=2)
        with socket.create_connection((self.address, 80)) as probe:
            self.client_address = probe.getsockname()[0]

    @property
    def address(self):
        return self.envoy.address

    def get(self, path="/", **options):
        return self.envoy.get(path, **options)

    @contextlib.contextmanager
    def asking(self, envoy):
        usual, self.envoy = self.envoy, envoy
        try:
            yield
        finally:
            self.envoy = usual

    def serve(self, *manifests, ingress_class=None):
        """Returns once Envoy serves these objects and no others."""
        marker = f"scene-{next(self._scenes)}.marker"
        self._manifests = [
            ingress_class or m.ingress_class(),
            *manifests,
            *(each for name, it in self.backends.items() for each in m.backed_service(name, NAMESPACE, it)),
            self.certificate(marker, marker),
            ingress("marker", marker, tls=marker, ssl_redirect="false", x_forwarded_prefix=marker),
        ]
        logged = len(self.replica.log)
        self._write(self._manifests)
        for options in ({}, {"tls": True, "ca": self.ca}):
            eventually(functools.partial(self._is_marked, marker, logged, options))
        for backend in self.backends.values():
            backend.requests.clear()

    def _is_marked(self, marker, logged, options):
        if "proxy rejected" in (news := self.replica.log[logged:]):
            pytest.fail(news)
        response = self.get(host=marker, **options)
        return response.backend and response.json()["headers"].get("x-forwarded-prefix") == marker

    def _write(self, manifests):
        draft = self._folder.parent / "draft"
        draft.write_text(as_list(manifests))
        draft.rename(self._folder / "objects.json")

    def certificate(self, name, *hosts):
        return m.tls_secret(name, NAMESPACE, self.ca.issue(*hosts))

    def answers(self, host, paths, **options):
        """For each path, the backend that answered or else the status."""
        responses = {path: self.get(path, host=host, **options) for path in paths}
        return {path: response.backend or response.status for path, response in responses.items()}

    def expect(self, host, expected, **options):
        assert self.answers(host, expected, **options) == expected

    def status(self, name):
        return status_of(translated(self._manifests), name)

    def notices(self, name):
        return [(notice.effect, notice.reason) for notice in self.status(name).notices]


@pytest.fixture(scope="package")
def edge():
    with Lab() as lab:
        yield Edge(lab)
