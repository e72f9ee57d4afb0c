"""Measurements as the state: rows of numbers and categories, learned on by Bayesian fitted-Q."""
