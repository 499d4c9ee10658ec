"""Checks that a request must pass before it is forwarded. Addresses are the client's, as CIDRs."""

from controlplane.model.templates import Template
from controlplane.model.value import Value


class SourceRanges(Value, frozen=True, tag=True):
    """403 for an address in `deny`, and for one outside `allow` unless that is empty."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class ClientSubject(Value, frozen=True, tag=True):
    """403 unless the client showed a trusted certificate."""

    pattern: str | None = None
    """A regex that the certificate's whole subject must match."""


class BasicAuth(Value, frozen=True, tag=True):
    realm: str
    users: bytes
    """Lines of `name:{SHA}digest`."""

    def __repr__(self) -> str:
        return f"BasicAuth({self.realm!r})"

    def __rich_repr__(self) -> list[tuple[str, str]]:
        return [("realm", self.realm)]


class ExternalAuth(Value, frozen=True, tag=True):
    """Sends a service the request's headers. 2xx allows, 401 and 403 deny, and all else is 500."""

    backend: str
    host: Template
    path: Template
    method: str = "GET"
    headers: tuple[tuple[str, Template], ...] = ()
    """Set on the question, or removed from it if they come out empty."""
    copied_headers: tuple[str, ...] = ()
    """Taken from the answer. The client's own are dropped, whether or not the answer has them."""
    sign_in: Template = ()
    """Where a 401 redirects to."""
    always_set_cookie: bool = False
    """Whether the answer's cookies also reach the client on a response that is an error."""


Guard = SourceRanges | ClientSubject | BasicAuth | ExternalAuth


class RateLimit(Value, frozen=True):
    """503 past `requests` every `seconds`, once `burst` is used up. Counted per client address and proxy."""

    requests: int
    seconds: int
    burst: int
    exempt: tuple[str, ...] = ()
