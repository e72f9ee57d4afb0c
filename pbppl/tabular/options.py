"""What `select`'s options mean for a table of states."""

from pbppl.core.errors import OptionError
from pbppl.study.options import Options
from pbppl.tabular.bounds import Custom, Evidence
from pbppl.tabular.bounds.criterion import Criterion
from pbppl.tabular.targets import TARGETS


def bound_for(options: Options, target: str) -> Criterion:
    """The bound for a prior on this site."""
    if not (isinstance(options.bound, str) and options.bound in ("evidence", "paper")):
        return Custom(options.bound)
    if options.bound == "evidence":
        return Evidence()
    theorem = TARGETS[target].theorem
    return theorem(getattr(options, theorem.constant))


def refuse_unused_constant(options: Options, target: str) -> None:
    """Raise if a theorem's constant is given, and the prior's site calls for the other theorem."""
    for other in TARGETS:
        name = TARGETS[other].theorem.constant
        if name != TARGETS[target].theorem.constant and getattr(options, name) is not None:
            raise OptionError(f"{name} is the constant for a prior on {other}, and this is none. Leave it out.")


def lam_for(options: Options, bound: Criterion) -> str | float:
    """How λ is set: "local", "global" or a number."""
    if options.lam == "local" and not bound.local:
        raise OptionError(f"{bound.name} has one λ for all pairs. Use lam='global', or bound='evidence'.")
    if options.lam is not None:
        return options.lam
    return "local" if bound.local else "global"


def caution_for(options: Options, bound: Criterion) -> float:
    return bound.caution if options.caution is None else options.caution
