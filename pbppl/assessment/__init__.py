"""What a log says about a learned policy: its estimates, its guarantees and their scores."""
