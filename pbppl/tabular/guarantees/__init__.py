"""Lower bounds on a policy's true value that hold whatever the prior. docs/proofs.md proves each."""

from pbppl.tabular.guarantees.combine import Guarantee, for_any_policy, for_fixed_policy
from pbppl.tabular.guarantees.declared import DeclaredTask, Undeclared
from pbppl.tabular.guarantees.sample import Sample

__all__ = ["DeclaredTask", "Guarantee", "Sample", "Undeclared", "for_any_policy", "for_fixed_policy"]
