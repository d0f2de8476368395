"""Count and measure the objects in some images, and write the results into ./demo.

Without an argument it takes the tutorial's made-up nuclei and scikit-image's photograph of coins.
"""

import contextlib
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import sample_data
from PIL import Image
from skimage import data

folder = Path("demo")
folder.mkdir(exist_ok=True)
if not (images := sys.argv[1:]):
    print("The samples, and what is truly in them:")
    with contextlib.chdir(folder):
        sample_data.nuclei(np.random.default_rng(0))
        Image.fromarray(data.coins()).save("coins.png")
        print("coins.png: 24 coins\n")
    images = ["demo/nuclei/", "demo/coins.png"]

options = "-n 2 --each --output demo/labels/ --overlay demo/ --objects demo/objects.csv"
command = ["markovmesh", "segment", *images, *options.split()]
print("$", shlex.join(command), flush=True)
if status := subprocess.run([sys.executable, "-m", *command], check=False).returncode:
    sys.exit(status)
print(f"\nThe overlays and the table are in {folder.resolve()}")
