"""Reading a NumPyro model, and sampling it."""
