"""Seeded random faults under traffic: `python -m tests.chaos`. See docs/testing.md."""
