"""The README's code and the examples stay true."""

import re
import runpy
import sys
from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent
# The DINOv2 example needs PyTorch and a download, and the demo has its own test.
EXAMPLES = sorted({p.stem for p in ROOT.glob("examples/*.py")} - {"demo", "dinov2_features"})


@pytest.fixture(autouse=True)
def without_a_screen(monkeypatch, tmp_path):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def test_the_readme_runs():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S):
        exec(code, names)
    assert np.array_equal(mm.read_labels("labels.png"), names["labels"])


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_ends_in_a_picture(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "out")])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    pictures = list((tmp_path / "out").glob("*.png"))
    assert pictures
    assert all(np.asarray(Image.open(path).convert("L")).std() > 10 for path in pictures)


def test_the_demo_runs_twice(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo"])
    for _ in range(2):
        runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")
    assert len(np.unique(mm.read_labels("demo/labels.png"))) == 10


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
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
