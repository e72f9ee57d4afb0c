"""Finite-sample bounds that hold for any state space."""
