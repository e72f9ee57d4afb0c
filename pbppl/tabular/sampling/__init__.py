"""Inference by NUTS or SVI. Importing any of its modules imports JAX."""
