"""Find the shots of a film, and what moves in front of a fixed camera.

Usage: python examples/video.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import markovmesh as mm
import numpy as np
from PIL import Image
from skimage import data

rng = np.random.default_rng(0)


def pan(photo, speed):
    """Fifty frames of a window that slides across a photograph."""
    return [photo[80:230, speed * step :][:, :200] for step in range(50)]


coffee, cat, astronaut = pan(data.coffee(), 8), pan(data.chelsea(), 3), pan(data.astronaut(), 4)
coffee[20:22] = [frame // 3 + 170 for frame in coffee[20:22]]  # a flash is no boundary
shares = np.arange(1, 17) / 17
mixed = [(1 - a) * old + a * new for a, old, new in zip(shares, cat[34:], astronaut, strict=False)]
film = np.uint8(coffee + cat[:34] + mixed + astronaut[16:])

boundaries = mm.video.find_boundaries(film, frame_rate=25)
for boundary in boundaries:
    print(boundary)

# A cat's eye crosses a noisy scene, while the light grows.
scene = np.repeat(data.coffee()[None, 50:350:2, 100:500:2], 80, axis=0).astype(float)
inside = np.hypot(*np.ogrid[-22:22, -22:22]) < 22
for step in range(30, 80):
    scene[step, 60:104, 3 * (step - 30) :][:, :44][inside] = data.chelsea()[90:134, 150:194][inside]
scene = scene * np.linspace(0.8, 1, 80)[:, None, None, None] + rng.normal(0, 12, scene.shape)
scene = np.uint8(scene.clip(0, 255))

masks = list(mm.video.find_changes(scene))

around = [frame for boundary in boundaries for frame in film[[boundary.start - 1, boundary.end]]]
moments = [20, 40, 58, 76]
marked = [np.where(masks[at][..., None], scene[at], scene[at] // 4) for at in moments]
folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
picture = np.vstack([np.hstack(row) for row in (around, scene[moments], marked)])
Image.fromarray(picture).save(folder / "video.png")
print(f"wrote {folder / 'video.png'}: each side of the boundaries, a noisy scene, and its changes")
