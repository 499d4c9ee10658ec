"""How large a manifest may be. docs/dev.md states the same figures."""

FILE_BYTES = 256 * 1024 * 1024

DEPTH = 100

OBJECT_NODES = 250_000
"""Keys and values in one object. The API server's own limit of 3 MiB comes to about as many."""

ALIAS_NODES = 100_000
ALIAS_NODES_PER_NODE = 10
"""A file's aliases may stand for ALIAS_NODES, plus this many for each node that is written out."""

OBJECT_CHARACTERS = 16 * 1024 * 1024
"""Text in one object with its aliases expanded."""
