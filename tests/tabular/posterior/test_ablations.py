"""The benchmark of ablations patches private names, so it has to follow them when they move."""

import numpy as np
import pytest

import ablations


@pytest.mark.slow
@pytest.mark.parametrize("setting", ablations.SETTINGS)
def test_each_part_can_be_turned_off_in_its_settings(setting):
    changes = ablations.trial(setting, 0)
    assert changes.keys() >= {part for part, (settings, _) in ablations.PARTS.items() if setting in settings}
    assert np.isfinite(list(changes.values())).all()
