"""A table of states as the state space."""
