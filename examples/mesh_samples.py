"""Redraws figure 8 of DeMenthon, Vuilleumier and Doermann (2000), Hidden Markov Models for Images.

Each image stands beside samples of the meshes fitted to it.

    python examples/mesh_samples.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import markovmesh as mm
import numpy as np
from PIL import Image, ImageDraw
from skimage import data, draw

SIDE = 256
CAPTIONS = ["source", "plain mesh", "region sizes, as published", "region sizes"]


def ellipses():
    """Wide red ellipses, tall green ones and round blue ones, none of which touch."""
    rng = np.random.default_rng(0)
    kinds = [((4.5, 13), (220, 60, 50)), ((14, 5), (60, 170, 80)), ((7.5, 7.5), (60, 110, 220))]
    picture, is_taken = np.full((SIDE, SIDE, 3), 235, np.uint8), np.zeros((SIDE, SIDE), bool)
    while is_taken.mean() < 0.3:
        radii, colour = kinds[rng.integers(3)]
        centre, radii = rng.uniform(0, SIDE, 2), radii * rng.uniform(0.85, 1.15, 2)
        if not is_taken[draw.ellipse(*centre, *radii + 1, shape=is_taken.shape)].any():
            inside = draw.ellipse(*centre, *radii, shape=is_taken.shape)
            picture[inside], is_taken[inside] = colour, True
    return picture


folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
sources = [(ellipses(), 4), (data.astronaut()[::2, ::2], 10), (data.chelsea()[20:276, 90:346], 10)]
figure = Image.new("RGB", (4 * (SIDE + 6), 3 * (SIDE + 6) + 20), "white")
for row, (source, states) in enumerate(sources):
    plain, sized = (mm.MeshHMM(states, region_sizes=on).fit(source) for on in (False, True))
    pictures = [
        source,
        plain.sample((SIDE, SIDE), mean_colours=True).image,
        sized.sample((SIDE, SIDE), mean_colours=True, published=True).image,
        sized.sample((SIDE, SIDE), mean_colours=True).image,
    ]
    for col, picture in enumerate(pictures):
        figure.paste(Image.fromarray(picture), (3 + col * (SIDE + 6), 23 + row * (SIDE + 6)))
for col, caption in enumerate(CAPTIONS):
    ImageDraw.Draw(figure).text((4 + col * (SIDE + 6), 4), caption, "black", font_size=14)
figure.save(folder / "mesh_samples.png")
print(f"wrote {folder / 'mesh_samples.png'}")
