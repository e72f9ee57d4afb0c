"""What was observed: the `Log`, and the readers that make one."""

from pbppl.data.features import read_features
from pbppl.data.log import Log
from pbppl.data.reading import read_log

__all__ = ["Log", "read_features", "read_log"]
