"""The estimate of how much data a guarantee would take, against logs of that size."""

import audit
import pbppl
from pbppl import certify, select
from pbppl.results.report.render import _cards

DOMAIN = audit.small(3)
BEST = DOMAIN.optimal.policy


def test_several_times_the_estimate_guarantees_the_gain_and_a_fraction_does_not():
    def gain(steps):
        return certify(DOMAIN.sample(steps=steps), DOMAIN.task, BEST, DOMAIN.logging_policy).improvement

    small = gain(100)
    assert small.lower < 0 < small.mean
    assert gain(small.needed // 3).lower < 0 < gain(3 * small.needed).lower
    assert gain(3 * small.needed).needed is None


def test_no_amount_helps_a_loss_or_an_action_that_is_never_tried():
    log = DOMAIN.sample(steps=300)
    assert certify(log, DOMAIN.task, DOMAIN.logging_policy, BEST).improvement.needed is None
    never = certify(DOMAIN.sample(steps=3000, policy=1 - BEST), DOMAIN.task, BEST)
    assert (never.vacuous, never.needed) == (True, None)


def test_the_estimate_is_shown_and_saved(tmp_path):
    chain = pbppl.domains.chain()
    fit = select(chain.sample(steps=300), chain.task, chain.priors["good"], draws=40)
    assert fit.guarantee.vacuous
    assert min(fit.guarantee.needed, fit.improvement.needed) >= 300
    fit.save(tmp_path / "fit.nc")
    loaded = pbppl.load(tmp_path / "fit.nc")
    for needed in (fit.guarantee.needed, fit.improvement.needed):
        sentence = f"from this log (by a rough estimate, one would take {needed:,} transitions, with holdout=0.5)"
        assert sentence in " ".join(str(loaded).split())
        card = f"One would take roughly {needed:,} transitions, with half set aside to test on"
        assert card in [remark for _, _, remark in _cards(loaded._assessment)]
