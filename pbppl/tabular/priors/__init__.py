"""Priors for a table of states."""
