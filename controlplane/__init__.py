"""Holdfast: a Gateway API and Ingress control plane for Envoy."""
