"""The sites that a prior may be about. A new one is a file here, and an entry in `TARGETS`."""

from pbppl.tabular.targets.base import Target
from pbppl.tabular.targets.rewards import RewardTarget
from pbppl.tabular.targets.transitions import TransitionTarget
from pbppl.tabular.targets.values import ValueTarget

TARGETS: dict[str, Target] = {target.name: target for target in (TransitionTarget(), ValueTarget(), RewardTarget())}
