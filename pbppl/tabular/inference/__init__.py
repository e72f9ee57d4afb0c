"""Exact inference: from a conjugate prior, a problem and a grid of λ to posteriors."""
