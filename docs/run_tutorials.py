"""Runs the tutorials' code, for the tests and for `make pictures`.

As a program, it redraws their pictures and the README's, and rewrites the `text` blocks. Each
holds what the code before it prints. One that ends in `...` holds only the first lines.
"""

import contextlib
import io
import re
import runpy
import shlex
import sys
import tempfile
from pathlib import Path
from unittest import mock

import markovmesh as mm
import matplotlib.pyplot as plt
import numpy as np
from markovmesh._cli import main
from matplotlib.colors import ListedColormap
from PIL import Image

DOCS = Path(__file__).resolve().parent
PAGES = sorted(DOCS.glob("tutorials/*.md"))
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_command(line):
    program, *words = shlex.split(line)
    arguments = [
        str(one) for word in words for one in (sorted(Path().glob(word)) if "*" in word else [word])
    ]
    if program == "python":
        with mock.patch.object(sys, "argv", arguments):
            runpy.run_path(str(DOCS.parent / arguments[0]), run_name="__main__")
    elif program != "markovmesh" or main(arguments):
        raise RuntimeError(f"{line} failed")


def with_todays_output(page):
    """The page's text, after its code has run in the current folder."""
    names, printed = {}, []

    def run(block):
        kind, body = block.groups()
        if kind == "text":
            lines = printed[-1].splitlines()
            if body.endswith("...\n"):
                lines = [*lines[: body.count("\n") - 1], "..."]
            return "\n".join(["```text", *map(str.rstrip, lines), "```"])
        with contextlib.redirect_stdout(io.StringIO()) as output:
            if kind == "python":
                exec(body, names)
            else:
                for line in body.replace("\\\n", "").splitlines():
                    run_command(line)
        printed.append(output.getvalue().replace("\\", "/"))
        return block[0]

    return BLOCK.sub(run, page.read_text("utf-8"))


def painted(image, labels, colours):
    """A grey or RGB image as floats, with the labels from 1 in these colours."""
    image = np.atleast_3d(image / image.max(axis=(0, 1)))
    labels = np.ma.filled(labels, 0)
    return np.where(labels[..., None] > 0, ListedColormap(colours)(labels - 1)[..., :3], image)


def panels(name):
    """The titles and the pictures of a tutorial that has just run."""
    read, labels = mm.read_image, mm.read_labels
    three = ["#4477aa", "#ee6677", "#eedd88"]
    match name:
        case "nuclei":
            return {"A3.tif": read("nuclei/A3.tif"), "its overlay": read("results/A3_overlay.tif")}
        case "ct":
            core = read("core.tif")
            return {
                "strokes on slice 8": painted(core[8], labels("strokes.tif")[8], three),
                "slice 4": core[4],
                "without strokes": painted(core[4], labels("first.tif")[4] + 1, three),
                "with strokes": painted(core[4], labels("phases.tif")[4], three),
            }
        case "brain":
            scan, even = (np.nan_to_num(read(f"{one}.nii.gz")[..., 32].T) for one in ("t1", "even"))
            tissues = painted(scan, labels("tissues.nii.gz")[..., 32].T, three)
            return {"t1": scan, "even": even, "tissues": tissues}
        case "land-cover":
            from markovmesh._io.vectors import Shapes

            scene = mm.open_image(["B5.tif", "B4.tif", "B3.tif"], stack=True)
            plots = Shapes.read(Path("plots.geojson"), None).drawn([1] * 20, scene)
            colours = ["#eedd88", "#228833", "#ee6677", "#4477aa"]
            return {
                "B5, B4 and B3, with the plots": painted(scene.values, plots, ["yellow"]),
                "crops, forest, town and water": painted(
                    scene.values, labels("cover.tif"), colours
                ),
            }
        case "pages":
            files = "pages/{}.png", "clean/{}_binary.png", "clean/{}.tif"
            names = (file.format(one) for one in ("printed", "written") for file in files)
            return {name: read(name) for name in names}


def draw(pictures, path):
    rows = 2 if path.stem == "pages" else 1
    height, width = next(iter(pictures.values())).shape[:2]
    size = 8, rows * (8 * rows / len(pictures) * height / width + 0.25)
    figure, axes = plt.subplots(rows, len(pictures) // rows, figsize=size, layout="constrained")
    for panel, (title, picture) in zip(axes.flat, pictures.items(), strict=True):
        panel.imshow(picture, cmap="gray")
        panel.set_title(title, fontsize=10)
        panel.axis("off")
    figure.savefig(drawn := io.BytesIO(), dpi=90)
    shrink(drawn, path)


def shrink(source, path):
    picture = Image.open(source).convert("RGB")
    picture.quantize(64, Image.Quantize.MAXCOVERAGE, 3).save(path, optimize=True)


if __name__ == "__main__":
    for page in PAGES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            page.write_text(with_todays_output(page), "utf-8")
            draw(panels(page.stem), page.with_suffix(".png"))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_command("python examples/first_look.py")
        shrink("first_look.png", DOCS / "first-look.png")
