"""The README's code, the tutorials and the examples show what they say that they show."""

import csv
import re
import runpy
import sys
from collections import Counter
from pathlib import Path

import markovmesh as mm
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

ROOT = Path(__file__).parent.parent
TUTORIALS = runpy.run_path(str(ROOT / "docs/run_tutorials.py"))
NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d*)?")


@pytest.fixture(autouse=True)
def without_a_screen(monkeypatch, tmp_path):
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def test_the_readme_runs():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S):
        exec(code, names)
    assert np.array_equal(mm.read_labels("labels.png"), names["labels"])


@pytest.mark.parametrize("page", TUTORIALS["PAGES"], ids=lambda page: page.stem)
def test_a_tutorial_prints_what_it_says(page):
    """`make pictures` rewrites the pages. Numbers may differ a little between processors."""
    said, found = page.read_text("utf-8"), TUTORIALS["with_todays_output"](page)
    assert NUMBER.sub("#", found).split() == NUMBER.sub("#", said).split()
    numbers = ([*map(float, NUMBER.findall(text))] for text in (found, said))
    assert next(numbers) == pytest.approx(next(numbers), rel=0.06, abs=0.02)


@pytest.fixture
def example(monkeypatch):
    """Runs one, checks that it ends in a picture, and gives its variables."""

    def run(name):
        monkeypatch.setattr(sys, "argv", [name, "out"])
        names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        assert np.asarray(Image.open(f"out/{name}.png").convert("L")).std() > 10
        return names

    return run


def drawn():
    return [panel.images[0].get_array() for panel in plt.gcf().axes if panel.images]


def percentages():
    titles = " ".join(panel.get_title() for panel in plt.gcf().axes)
    return [float(number) for number in re.findall(r"([\d.]+)% right", titles)]


def test_the_first_look_finds_the_coins_that_a_threshold_joins(example):
    example("first_look")
    threshold, ours = (
        np.count_nonzero(np.bincount(ndimage.label(mask)[0].ravel())[1:] > 100)
        for mask in drawn()[4::4]
    )
    assert threshold < ours == 24


def test_six_strokes_label_the_textures(example):
    example("brush_strokes")
    assert min(percentages()) > 80


def test_transitions_help_on_the_beaches(example):
    example("tree_training")
    without, spatial = percentages()
    assert spatial > without > 60


def test_a_composite_breaks_the_triangle_inequality(example):
    example("image_triangle")
    for panel in plt.gcf().axes:
        apart, *to_composite = (float(text.get_text()) for text in panel.texts)
        assert apart > sum(to_composite)


def test_distance_grows_with_the_swaps(example):
    example("swapped_squares")
    curves = [bars[0].get_ydata() for panel in plt.gcf().axes for bars in panel.containers]
    assert len(curves) == 3
    assert all(0 < curve[0] < curve[4] < curve[-1] for curve in curves)


def test_ten_states_resemble_the_photograph(example):
    example("mesh_ambiguity")
    image, rendered, ambiguity = drawn()[:3]
    assert len(np.unique(rendered.reshape(-1, 3), axis=0)) == 10
    assert np.std(rendered - image.astype(float)) < 0.3 * image.std()
    assert 0 < np.mean(ambiguity > 0) < 0.5


def test_samples_have_their_sources_colours(example):
    source, plain, published, sized = example("mesh_samples")["pictures"]
    # The published sampler draws a few huge regions, whose mean colour is chance.
    assert 1 < len(np.unique(published.reshape(-1, 3), axis=0)) <= 10
    for sample in plain, sized:
        assert np.abs(sample.mean(axis=(0, 1)) - source.mean(axis=(0, 1))).max() < 20
        assert sample.std() > source.std() / 2


def test_the_films_shots_and_its_moving_eye_are_found(example):
    names = example("video")
    cut, dissolve = names["boundaries"]
    assert (cut.kind, cut.start, dissolve.kind) == ("cut", 50, "dissolve")
    assert (dissolve.start, dissolve.end) == pytest.approx((84, 100), abs=3)
    assert not names["masks"][20].any()
    assert ndimage.center_of_mass(names["masks"][50]) == pytest.approx((82, 82), abs=4)


def test_the_demo_counts_rightly_and_runs_twice(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo"])
    monkeypatch.syspath_prepend(ROOT / "examples")
    for _ in range(2):
        runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")
    with Path("demo/objects.csv").open(encoding="utf-8-sig") as table:
        counts = Counter(Path(row["file"]).stem for row in csv.DictReader(table))
    assert counts == pytest.approx({"A1": 30, "A2": 45, "A3": 60, "coins": 24}, abs=1)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_plots_show_the_numbers():
    chances = np.array([[[1, 0], [0.5, 0.5]]])
    assert np.allclose(mm.plot.uncertainty(chances).images[0].get_array(), [[0, np.log(2)]])
    table = np.array([[0.9, 0.1], [0.3, 0.7]])
    mesh = mm.MeshHMM.from_parameters([0, 1], 1, (table[:, None] + table) / 2)
    for model in (mesh, mm.TreeHMM.from_parameters([0, 1], 1, [table, table])):
        assert np.allclose(mm.plot.transitions(model).images[0].get_array(), table)
    with pytest.raises(ValueError, match="same rows and columns"):
        mm.plot.overlay(np.zeros((4, 5)), np.zeros((5, 4), int))
