"""The upstream Gateway API conformance suite: `python -m tests.conformance`. See docs/testing.md."""
