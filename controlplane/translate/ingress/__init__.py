"""Ingress objects and their annotations, lowered to the model."""
