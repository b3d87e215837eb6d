"""The code in the README, the manual and examples/ runs."""

import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
README, MANUAL = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
FENCE = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
LONG_PAGES = (
    "safe",
    "beyond-tables",
    "networks",
    "stationary",
    "noise",
    "policy",
    "daily",
    "experiments",
    "solvers",
    "tutorial",
)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Work in a folder with the trips files that the manual names."""
    monkeypatch.chdir(tmp_path)
    points = np.random.default_rng(0).normal([-73.98, 40.75] * 2, 0.01, (500, 4))
    trips = pd.DataFrame(points, columns=["pickup_lon", "pickup_lat", "dropoff_lon", "dropoff_lat"])
    trips = pd.DataFrame({"fare": 9.5, "day": 1, "booked": np.arange(500) % 24}).join(trips)
    trips.to_csv("trips.csv", index=False)
    Path("by_zone.csv").write_text("PULocationID,DOLocationID\n132,161\n")
    for name in ("no_header.csv", "taxi-traffic-test.csv"):
        trips.to_csv(name, index=False, header=False)


def slow_if_it_trains(value, name):
    return pytest.param(
        value,
        id=name,
        marks=[pytest.mark.slow] * name.startswith(LONG_PAGES),
    )


def run_example(name, **options):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](quick=True, **options)


def code_of(page):
    return "\n".join(BLOCK.findall(page.read_text()))


def test_the_readme_runs_in_a_new_process():
    subprocess.run([sys.executable, "-c", code_of(README)], check=True)


@pytest.mark.parametrize("page", [slow_if_it_trains(page, page.name) for page in MANUAL if code_of(page)])
def test_code_in_the_manual_runs(page, request):
    if page.name not in ("safe.md", "beyond-tables.md"):  # These compute more than they compile.
        request.getfixturevalue("quick_compilation")
    exec(compile(code_of(page), page.name, "exec"), {"__name__": __name__})


def prose_of(page):
    return FENCE.sub("", page.read_text())


def anchors_of(page):
    """The page's headings, as GitHub spells them in a link."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(ROOT.glob("*.md")) + MANUAL, ids=lambda page: page.name)
def test_links_in_the_manual_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_gallery_shows_every_picture_of_its_script():
    drawn = runpy.run_path(str(ROOT / "examples" / "gallery.py"))["PICTURES"]
    assert re.findall(r"pictures/(\w+)\.png", prose_of(ROOT / "docs" / "gallery.md")) == list(drawn)


@pytest.mark.slow
def test_the_example_recovers_aversion(quick_compilation):
    assert run_example("recover_aversion") == pytest.approx(0.6, rel=0.01)


@pytest.mark.slow
def test_the_example_finds_tolls(quick_compilation):
    before, after = run_example("tolls")
    assert before == pytest.approx(2 / 1.5, rel=0.01)
    assert after - 1 < 0.1 * (before - 1)


@pytest.mark.slow
def test_the_example_finds_an_incentive(quick_compilation):
    before, after = run_example("incentives")
    assert 0 < after < before / 2


@pytest.mark.slow
def test_the_study_draws_its_figure(quick_compilation):
    run_example("paper_study", games=("sis",), solvers=("D-BI",))
    assert "| sis | D-BI |" in Path("runs/study/quick/study.md").read_text()
    assert Path("runs/study/quick/study.png").exists()


EXAMPLES = {path.stem for path in (ROOT / "examples").glob("*.py")}
CHECKED_ABOVE = {"recover_aversion", "tolls", "incentives", "paper_study"}


@pytest.mark.parametrize("name", sorted(EXAMPLES - CHECKED_ABOVE))
@pytest.mark.slow
def test_other_examples_run(name, quick_compilation):
    run_example(name)


def test_each_equation_of_the_papers_names_code_that_exists():
    tables = (
        (ROOT / "docs/architecture.md").read_text().partition("## From the papers")[2].partition("Beyond")[0]
    )
    names = re.findall(r"`(\w+\.[\w.]+)`", tables)
    assert len(names) > 20
    for name in names:
        pkgutil.resolve_name(f"mfjax.{name}")
