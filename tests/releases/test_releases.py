"""What each release stored still opens, and programs written for it still run. Its folder is never rewritten."""

import json
import pkgutil
import shutil
from pathlib import Path

import pytest

import pbppl
from cases import numbers, parameters
from pbppl.cli import main
from support import MANUAL

RELEASES = sorted(Path(__file__).parent.glob("v*"))
#: The current release's examples are the manual's, which has its own test.
EARLIER = [release for release in RELEASES if release.name != "v" + pbppl.__version__.replace(".", "_")]
#: A comparison's columns that CHANGELOG.md gives new names.
RENAMED = {"table: value": "table: belief", "table: cv_value": "table: value"}


def each_in(file):
    """Parametrize a test by every release, and each name and entry that this JSON file of it holds."""
    cases = [
        pytest.param(release, name, entry, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, entry in json.loads((release / file).read_text()).items()
    ]
    return pytest.mark.parametrize(("release", "name", "recorded"), cases)


def assert_same_numbers(found, recorded):
    for name, expected in recorded.items():
        name = RENAMED.get(name, name) if "table: prior" in recorded and "table: belief" not in recorded else name
        # A measurements fit draws its belief afresh in single precision, whose rounding differs between processors.
        rel = 1e-4 if name == "value" and "policy" not in recorded else 1e-6
        close = [pytest.approx(x, rel=rel, abs=1e-9, nan_ok=True) if isinstance(x, float) else x for x in expected]
        assert found[name] == close, name


@each_in("numbers.json")
def test_a_saved_result_opens_with_its_numbers(release, name, recorded, tmp_path):
    result = pbppl.load(release / f"{name}.nc")
    assert_same_numbers(numbers(result), recorded)
    if release in EARLIER:
        result.save(tmp_path / "again.nc")
        assert_same_numbers(numbers(pbppl.load(tmp_path / "again.nc")), recorded)


@each_in("signatures.json")
def test_a_released_call_still_binds(release, name, recorded):
    """Positional parameters keep their places, all keep their defaults, and a new one has a default."""
    now = parameters(pkgutil.resolve_name(name))
    by_name = {parameter: (kind, default) for parameter, kind, default in now}
    for place, (parameter, kind, default) in enumerate(recorded):
        kind_now, default_now = by_name.pop(parameter)
        assert kind_now == kind
        assert default in (None, default_now)
        assert kind != "POSITIONAL_OR_KEYWORD" or now[place][0] == parameter
    assert all(default is not None for _, default in by_name.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for release in EARLIER for page in sorted(release.glob("examples/*.md"))],
    ids=lambda page: f"{page.parts[-3]}-{page.name}",
)
def test_the_released_examples_run(page, tmp_path):
    MANUAL["run"](page, tmp_path)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_released_task_file_policy_file_and_folder_still_serve(release, tmp_path, monkeypatch, capsys):
    shutil.copytree(release / "command", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    recorded = json.loads(Path("printed.json").read_text())
    job = ["log.csv", "--task", "task.toml"]
    assert main(["certify", *job, "--policy", "result/policy.csv"]) == 0
    assert main(["report", "result/fit.nc"]) == 0
    capsys.readouterr()
    assert main(["select", *job, "--draws", "40", "--out", "result", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert len(printed["policy"]) == len(recorded["policy"])
    assert printed.keys() >= recorded.keys()
    for name in ("value", "improvement", "guarantee"):
        assert printed[name].keys() >= recorded[name].keys() - ({"needed"} if name == "guarantee" else set())


@pytest.mark.parametrize(("name", "warned"), [("dirichlet", True), ("measurements", True), ("theorem2", False)])
def test_a_claim_of_0_2_0_on_a_log_with_an_order_is_doubted(name, warned):
    printed = str(pbppl.load(Path(__file__).with_name("v0_2_0") / f"{name}.nc"))
    assert ("An earlier release saved this fit" in printed) == warned


@each_in("numbers.json")
def test_an_answer_has_at_most_nine_lines_before_its_warnings(release, name, recorded):
    result = pbppl.load(release / f"{name}.nc")
    fit = result[result.best] if isinstance(result, pbppl.Comparison) else result
    assert 3 < len(str(fit).partition("\nWarning")[0].splitlines()) <= 9
