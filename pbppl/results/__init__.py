"""What users get back: a fit or a comparison, its printout, its report and its saved file."""

from pbppl.results.comparison import Comparison
from pbppl.results.fit import Fit
from pbppl.trials.trial import Trial

__all__ = ["Comparison", "Fit", "Trial"]
