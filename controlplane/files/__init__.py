"""Manifests on disk as a source."""
