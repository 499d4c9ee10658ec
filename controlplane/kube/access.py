"""What a service account or a kubeconfig says about reaching the API server."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Access:
    server: str
    authorization: str = field(repr=False)
    ca_file: str | None
    cert_file: str | None = None
    key_file: str | None = None
    verify: bool = True
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class AccessSource:
    first: Access
    load: Callable[[], Awaitable[Access]]
    """Reads it again."""
    namespace: str | None
    complete: bool = True
    """False if `first` lacks what a credential plugin gives."""
