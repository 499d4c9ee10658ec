"""The model as encoded Envoy resources, and the bootstrap."""
