"""What was observed: the `Log`, and the readers that make one."""

from pbppl.log.log import Log
from pbppl.log.reading import read_log

__all__ = ["Log", "read_log"]
