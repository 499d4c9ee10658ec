"""The API server as a source: credentials, requests, reflectors and the Lease."""

from controlplane.kube.library import import_lightly

import_lightly()
