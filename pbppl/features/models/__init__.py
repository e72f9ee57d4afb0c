"""NumPyro models of logs of features: reading one, sampling its posterior, and running it forwards."""
