"""Finds each image's mask by its name."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .._io import format_of, is_one_image, split_name

#: Endings that may follow a name with nothing in between; after a separator, any ending may.
_WORDS = ("mask", "gt", "label", "labels", "seg")


def image_files(folder: Path) -> list[Path]:
    """The images directly inside `folder`, in the order of their names."""
    files = (path for path in folder.iterdir() if not path.name.startswith("."))
    found = sorted(
        path for path in files if format_of(path) and (path.is_file() or is_one_image(path))
    )
    if not found:
        raise ValueError(f"{folder} holds no image files")
    return found


def _stem(path: Path) -> str:
    return split_name(path)[0].casefold()


def _endings(stems: list[str]) -> list[str]:
    """No ending, and the commonest ones."""
    endings = Counter(
        stem[at.start() :] for stem in stems for at in re.finditer(r"(?<=.)[-_. ]", stem)
    )
    endings.update(word for stem in stems for word in _WORDS if stem.endswith(word))
    common = [ending for ending, count in endings.most_common(6) if 2 * count >= len(stems)]
    return ["", *common]


def _is_count(ending: str) -> bool:
    return len(ending) == 2 or ending[1:].isdigit()


def _split_folder(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """Images and masks that lie side by side: a mask's name is an image's with an ending."""
    stems = [_stem(path) for path in files]
    known, endings = set(stems), Counter[str]()
    for stem in stems:
        endings.update(stem[at:] for at in range(1, len(stem)) if stem[:at] in known)
    if not endings:
        raise ValueError(
            f"the images and the masks are the same files, such as {files[0]}; keep the masks in "
            "a folder of their own, or end their names in _mask"
        )
    ending = endings.most_common(1)[0][0]
    masks = [path for path in files if _stem(path).endswith(ending)]
    return [path for path in files if not _stem(path).endswith(ending)], masks


def _by_key(files: Sequence[Path], ending: str) -> dict[str, Path]:
    keyed: dict[str, Path] = {}
    for path in files:
        if (other := keyed.setdefault(_stem(path).removesuffix(ending), path)) != path:
            raise ValueError(f"{other} and {path} have the same name; rename or remove one")
    return keyed


def pair_files(images: Sequence[Path], masks: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The images and their masks, whatever their extensions, letter case and common endings."""
    if {path.resolve() for path in images} == {path.resolve() for path in masks}:
        images, masks = _split_folder(list(images))
    image_stems, mask_stems = [_stem(path) for path in images], [_stem(path) for path in masks]

    def matches(endings: tuple[str, str]) -> int:
        keys = {stem.removesuffix(endings[0]) for stem in image_stems}
        return len(keys & {stem.removesuffix(endings[1]) for stem in mask_stems})

    # Two different numbers or letters at the end name two different pictures.
    choices = [
        (first, second)
        for first in _endings(image_stems)
        for second in _endings(mask_stems)
        if not (_is_count(first) and _is_count(second))
    ]
    image_ending, mask_ending = max(choices, key=matches)
    by_image, by_mask = _by_key(images, image_ending), _by_key(masks, mask_ending)
    for own, others, partner in (by_image, by_mask, "mask"), (by_mask, by_image, "image"):
        if lone := [path for key, path in own.items() if key not in others]:
            more = f" (nor have {len(lone) - 1} more files)" if len(lone) > 1 else ""
            raise ValueError(
                f"{lone[0]} has no {partner} of the same name{more}; add it, or move the file away"
            )
    return list(by_image.values()), [by_mask[key] for key in by_image]
