"""The snapshot cache, its checkpoint, and the ADS server that serves it."""
