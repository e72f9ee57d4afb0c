"""What bad input raises. Every message names the cause, the place and the mend."""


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
