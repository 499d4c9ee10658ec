"""The read-only /debug/ pages. They answer from memory, so they work while the API server does not."""

from controlplane.observe.debug.handlers import routes
from controlplane.observe.debug.replica import Replica

__all__ = ["Replica", "routes"]
