"""Three priors and none on ICU-Sepsis, a benchmark that says nothing about how to treat a patient.

pip install ".[sepsis]"
python examples/icu_sepsis_priors.py
"""

import pbppl

icu = pbppl.domains.icu_sepsis()
log = icu.sample(episodes=17_000, seed=0)
fits = {name: pbppl.select(log, icu.task, prior) for name, prior in {**icu.priors, "none": None}.items()}

print(icu.description, fits["partly wrong"], sep="\n\n", end="\n\n")
print(f"{'prior':<14}{'trust':>6}{'true value':>12}")
for name, fit in fits.items():
    print(f"{name:<14}{fit.lam:>6.2f}{icu.value(fit):>12.3f}")
clinicians, best = icu.value(icu.logging_policy), icu.value(icu.optimal.policy)
print(f"The clinicians' policy is worth {clinicians:.3f}, and the best {best:.3f}.")
