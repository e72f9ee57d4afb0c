"""Lower bounds on a policy's true value in a table, which hold whatever the prior. docs/proofs.md proves each."""
