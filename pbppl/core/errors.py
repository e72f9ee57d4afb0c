"""What bad input raises. Every message names the cause, the place and the mend."""

import errno


class InputError(ValueError):
    """Something passed to pbppl can't be used.

    Example:
        >>> import pbppl
        >>> try:
        ...     pbppl.Task(1.5)
        ... except InputError as error:
        ...     print(error)
        gamma (γ) must be a number from 0 to 1, but is 1.5.
    """


class TaskError(InputError):
    """The task, or a transition array given with it, is malformed or incomplete."""


class LogError(InputError):
    """The log can't be read, or contradicts the task."""


class PriorError(InputError):
    """The prior can't be run, or doesn't fit the task."""


class PolicyError(InputError):
    """A policy doesn't fit the task."""


class OptionError(InputError):
    """An option has a value, or is in a combination, that makes no sense."""


class WrongSpace(InputError, AttributeError):
    """A member of a fit is for a table of states and the fit is on measurements, or the other way round."""


class LimitError(InputError):
    """The problem is too large for the memory that pbppl allows itself."""


class MissingExtra(InputError, ImportError):
    """A feature needs a package that is not installed."""

    def __init__(self, feature: str, package: str, extra: str) -> None:
        super().__init__(feature, package, extra)

    def __str__(self) -> str:
        feature, package, extra = self.args
        install = f'pip install {package}, or pip install ".[{extra}]" in a clone of pbppl'
        return f"{feature} needs the package {package}. Run {install}."


_NOT_PERMITTED = "Change the permissions of it or its folder, close any program that holds it, or name another place."
_NO_ROOM = "Free some space, or name a place on another disk."
_MENDS = {
    errno.ENOENT: "Check the path, and that its folder exists.",
    errno.ENOTDIR: "Check the path, in which a file stands where a folder should.",
    errno.EISDIR: "Name a file.",
    errno.EACCES: _NOT_PERMITTED,
    errno.EPERM: _NOT_PERMITTED,
    errno.EROFS: "Name a place on another disk.",
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or name a place on another disk.",
    errno.ENAMETOOLONG: "Give it a shorter name.",
}


def reason(cause: OSError) -> str:
    """Why the system would not read or write a file, and the mend for that cause."""
    return f"{cause.strerror or cause}. {_MENDS.get(cause.errno or 0, 'Check the path and the disk.')}"
