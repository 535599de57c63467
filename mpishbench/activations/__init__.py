"""Mpish, the registry, users' activations, and the fusion of any of them."""
