"""Why a part of an object cannot be used."""


class Problem(Exception):
    """`reason` is one of Gateway API's condition reasons; `message` names the object and the cause."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
