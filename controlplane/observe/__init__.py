"""Logs, probes, metrics and the debug pages."""
