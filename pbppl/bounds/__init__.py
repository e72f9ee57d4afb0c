"""Proven bounds that any state space can use: the evidence that chooses trust, and bets on a mean."""
