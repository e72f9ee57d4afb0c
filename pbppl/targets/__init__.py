"""The sites that a prior may be about. A new one is a file here, and an entry in `TARGETS`."""

from pbppl.targets.base import Target
from pbppl.targets.rewards import RewardTarget
from pbppl.targets.transitions import TransitionTarget
from pbppl.targets.values import ValueTarget

TARGETS: dict[str, Target] = {target.name: target for target in (TransitionTarget(), ValueTarget(), RewardTarget())}
