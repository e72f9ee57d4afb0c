"""Lower bounds on a policy's true value that hold whatever the prior. docs/guarantees.md proves each."""

from pbppl.guarantees.combine import Guarantee, for_any_policy, for_fixed_policy
from pbppl.guarantees.sample import Sample
from pbppl.guarantees.world import Undeclared, World

__all__ = ["Guarantee", "Sample", "Undeclared", "World", "for_any_policy", "for_fixed_policy"]
