"""A bound of your own, in Catoni's linear form. Its temperature is not proven for values, so it is a score.

python examples/own_bound.py
"""

import numpy as np

import pbppl


class Linear(pbppl.Bound):
    def __init__(self, temperature: float) -> None:
        self.temperature = temperature

    def empirical(self, q: pbppl.Candidate) -> float:
        return q.empirical_value()

    def penalty(self, q: pbppl.Candidate, delta: float) -> float:
        return (q.kl + np.log(1 / delta)) / (self.temperature * np.nansum(q.visits))


chain = pbppl.domains.chain()
log, bound = chain.sample(10, seed=0), Linear(temperature=20)
fits = {name: pbppl.select(log, chain.task, prior, bound=bound, draws=200) for name, prior in chain.priors.items()}
for name, fit in fits.items():
    print(f"{name} prior: λ = {fit.lam:g}, regret {chain.regret(fit):.3f}")
