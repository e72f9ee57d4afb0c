"""The rules as they are printed, against the rules as they act; and the encoding that they read."""

import re

import numpy as np
import pandas as pd
import pytest

from pbppl.features.encoding import Encoding
from pbppl.features.rules import Tree

BANDS = ["<18", "18 ≤ 40", ">65", "not known", "missing", "this and that"]


def messy(n, seed):
    rng = np.random.default_rng(seed)
    income = rng.normal(50, 20, n)
    income[rng.random(n) < 0.2] = -999
    income[rng.random(n) < 0.15] = np.nan
    band = pd.Categorical.from_codes(rng.integers(-1, len(BANDS), n), BANDS)
    return pd.DataFrame({"income": income, "band": band, "age": 1.0 * rng.integers(18, 90, n)})


def read_aloud(condition, row):
    """Whether a printed condition holds, by its words alone."""
    labels = "|".join(map(re.escape, [*map(repr, BANDS), *BANDS[:3]]))

    def truth(match):
        name, verb, word = match.groups()
        value = row[name]
        if verb in ">≤":
            return str(value > float(word) if verb == ">" else value <= float(word))
        wanted = word.strip("'") if name == "band" or word == "missing" else float(word)
        return str((pd.isna(value) if word == "missing" else value == wanted) == (verb == "is"))

    return eval(re.sub(rf"(income|band|age|step) (is not|is|>|≤) ({labels}|missing|[-\d.]+)", truth, condition))


@pytest.mark.parametrize("seed", range(4))
def test_a_reader_of_the_rules_takes_the_trees_action(seed):
    rng = np.random.default_rng(seed)
    frame = messy(600, seed)
    stage = rng.integers(3, size=600)
    encoding = Encoding.of(frame)
    inputs = np.column_stack([encoding.inputs(frame), stage - 1])
    choices = (np.sin(2 * inputs / inputs.std(axis=0)) @ rng.normal(size=(inputs.shape[1], 3))).argmax(axis=1)
    tree = Tree.of(encoding, frame, stage, choices, 6)
    assert len(tree.rules) > 8
    today = messy(100, 99)
    rows = today.assign(step=stage[:100]).to_dict("records")
    for row, action in zip(rows, tree.choose(today, stage[:100]), strict=True):
        assert [each for words, each in tree.leaves() if read_aloud(" and ".join(words), row)] == [action]


def test_a_threshold_on_whole_numbers_splits_them_as_the_policy_does():
    frame = messy(600, 0)
    tree = Tree.of(Encoding.of(frame), frame, np.zeros(600, dtype=int), (frame["age"] > 37).to_numpy(int), 3)
    assert list(tree.leaves()) == [(["age ≤ 37"], 0), (["age > 37"], 1)]


@pytest.mark.parametrize(("codes", "share"), [([-999], 0.002), ([-500], 0.15), ([9999], 0.7), ([-999, -998, 999], 0.1)])
@pytest.mark.parametrize("levels", [2, 5, 10_000])
def test_codes_leave_the_other_rows_encoded_as_they_were(share, codes, levels):
    rng = np.random.default_rng(0)
    clean = rng.integers(levels, size=1000) * 10 / levels
    coded = np.append(clean, rng.choice(codes[: levels - 1], int(1000 * share / (1 - share))))
    ours, theirs = (Encoding.of(frame).inputs(frame) for frame in (pd.DataFrame({"x": x}) for x in (coded, clean)))
    np.testing.assert_allclose(ours[:1000, 0], theirs[:, 0], atol=1e-6)
    assert len(np.unique(ours[:, 1:], axis=0)) == 1 + len(codes[: levels - 1])


def test_categories_past_the_commonest_are_flagged_and_taken_for_no_other():
    shops = [f"s{k}" for k in range(40) for _ in range(45 - k)]
    encoding = Encoding.of(pd.DataFrame({"shop": pd.Categorical(shops)}))
    today = pd.DataFrame({"shop": pd.Categorical([f"s{k}" for k in range(41)])})
    inputs = encoding.inputs(today)
    np.testing.assert_array_equal(inputs @ inputs.T, np.diag(np.arange(41) < 30))
    np.testing.assert_array_equal(encoding.unusual(today), np.arange(41) >= 30)
