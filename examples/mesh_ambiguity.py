"""A small photograph in ten states, and its ambiguous sites (DeMenthon et al., 2000, figure 4)."""

import sys
from pathlib import Path

import markovmesh as mm
import matplotlib.pyplot as plt
from markovmesh import plot
from skimage import data


def main(folder):
    image = (
        data.astronaut()[:256, 96:352].reshape(64, 4, 64, 4, 3).mean(axis=(1, 3)).astype("uint8")
    )
    model = mm.MeshHMM.published(10).fit(image)
    labels, _, ambiguity = model.decode(image)
    figure, panels = plt.subplots(2, 3, figsize=(11, 7), layout="constrained")
    for panel, picture, title in zip(
        panels[0], (image, model.render(labels)), ("image", "ten states"), strict=False
    ):
        panel.imshow(picture)
        panel.set(title=title, xticks=[], yticks=[])
    plot.uncertainty(ambiguity, ax=panels[0, 2])
    plot.overlay(image, labels, ax=panels[1, 0])
    plot.transitions(model, ax=panels[1, 1])
    plot.history(model, ax=panels[1, 2])
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "mesh_ambiguity.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
