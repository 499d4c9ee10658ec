"""The model as encoded Envoy resources, and the bootstrap."""

from controlplane.envoy.plain_types import use_plain_dataclasses

use_plain_dataclasses()
