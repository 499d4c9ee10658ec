"""The base of every model type."""

import msgspec


class Value(msgspec.Struct, frozen=True, gc=False):
    """Compared and hashed by content, which is what lets equal output stop a change early."""
