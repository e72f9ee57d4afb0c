"""From a prior, a problem and a grid of λ to posteriors."""
