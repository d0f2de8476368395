"""Applies a model to a folder by running `markovmesh predict`, so that both write the same."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from .._base import progress
from .._input.pairing import image_files
from .storage import save_model

_POLL_SECONDS = 0.1


def apply(
    model: Any, images: Path, output: Path, objects: int | Literal["auto"] | None, axes: str | None
) -> str:
    """Write labels and tables into `output`, and say what was done.

    `objects` is the label that they have. `axes` are the files', if those cannot be trusted to say.
    """
    images, output, total = images.resolve(), output.resolve(), len(image_files(images))
    options = ["--output", f"{output}/", "--table", str(output / "fractions.csv")]
    options += ["--first-label", "1"] * (not hasattr(model, "classes_"))
    options += ["--objects", f"{output}/"] * (objects is not None)
    options += ["--object-label", str(objects)] * isinstance(objects, int)
    options += ["--axes", axes] if axes else []
    with tempfile.TemporaryDirectory() as scratch:
        saved, said, errors = (Path(scratch, name) for name in ("model.npz", "said", "errors"))
        save_model(saved, model)
        command = [sys.executable, "-P", "-X", "utf8", "-m", "markovmesh", "predict"]
        with said.open("wb") as stdout, errors.open("wb") as stderr:
            process = subprocess.Popen(
                [*command, saved, images, *options], stdout=stdout, stderr=stderr
            )
        try:
            while process.returncode is None:
                # The command prints a line for each image.
                progress.report("labelling", min(said.read_bytes().count(b"\n"), total), total)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        finally:
            # It then removes what it had half written.
            process.terminate()
            process.wait()
        notes = errors.read_text("utf-8", "replace").splitlines()
    if process.returncode:
        failures = [it.removeprefix("error: ") for it in notes if it.startswith("error: ")]
        first, *others = failures or notes[-1:] or [f"it ended with status {process.returncode}"]
        raise ValueError(first + f" (and {len(others)} more errors)" * bool(others))
    written = "labels and fractions.csv" if objects is None else "labels, objects and their tables"
    advice = [it.replace("give --object-label", "choose a label under Objects") for it in notes[:1]]
    return "\n".join([f"Wrote the {written} in {output}.", *advice])
