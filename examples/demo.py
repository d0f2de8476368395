"""Segment a photograph, and write pictures of the result into ./demo.

Without an argument it uses NASA's public-domain portrait of Eileen Collins, from scikit-image.
"""

import subprocess
import sys
from pathlib import Path

from PIL import Image
from skimage import data

folder = Path("demo")
folder.mkdir(exist_ok=True)
if len(sys.argv) > 1:
    source = Path(sys.argv[1])
else:
    source = folder / "astronaut.png"
    Image.fromarray(data.astronaut()).save(source)

command = [sys.executable, "-m", "markovmesh", "segment", source, "--states", "10"]
for option, name in [
    ("--output", "labels"),
    ("--mean-colour", "colours"),
    ("--overlay", "overlay"),
]:
    command += [option, folder / f"{name}.png"]
if status := subprocess.run(command, check=False).returncode:
    sys.exit(status)
print(f"The pictures are in {folder.resolve()}")
