"""PNG, JPEG and the other everyday pictures, through Pillow."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from .colours import full_scale
from .formats import SIGNATURE
from .limits import check_size
from .orientation import ORIENTATION_TAG, upright
from .quiet import without_log_messages
from .raster import Raster, masked_where
from .stored import Stored

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP", "TIFF")
_PLAIN_MODES = {"1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16B", "I;16L", "I;16N"}
_COLOUR_KEY_MODES = {"1", "L", "RGB", "I", "I;16"}
_GREY_STEP = {"L;2": 85, "L;4": 17}
_PNG_HEADER_BYTES = 33
_pixel_limit_lock = threading.Lock()


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    # Pillow's own limit refuses a 200-megapixel photograph, and can only be set globally. It is
    # lifted while the header is read, and `check_size` takes its place.
    with _pixel_limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(path, formats=_FORMATS)
        except UnidentifiedImageError:
            raise ValueError(
                "not an image in a known format (PNG, JPEG, TIFF, BMP, GIF, WebP, PGM, PPM, "
                "NIfTI or .npy), or a damaged one"
            ) from None
        finally:
            Image.MAX_IMAGE_PIXELS = limit
    with image:
        yield image


def decode(path: Path, *, scale_greys: bool) -> Stored:
    """Read a picture. `scale_greys` spreads the values of a 2- or 4-bit PNG over 0 to 255."""
    with opened(path) as image:
        if image.format == "TIFF":
            from . import tiff

            return tiff.decode(path)
        check_size(image.size[::-1], len(image.getbands()))
        # The further frames of a JPEG are a phone's previews and gain maps.
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save its frames as images or as a TIFF stack")
        if image.format == "PNG":
            return _decode_png(path, image, scale_greys)
        if image.format == "PPM" and image.mode not in ("1", "F"):
            return _decode_netpbm(path, image)
        return convert(image)


def convert(image: Image.Image) -> Stored:
    """The values of a Pillow image, upright, with transparency as the mask."""
    if image.mode == "P":
        return _indexed(image)
    plain = image
    if image.mode not in _PLAIN_MODES:
        plain = image.convert({"La": "LA", "PA": "RGBA", "RGBa": "RGBA"}.get(image.mode, "RGB"))
    # Pillow's own booleans are bytes of 0 and 255, which NumPy does not expect.
    values = np.array(plain.convert("L")) > 0 if plain.mode == "1" else np.array(plain)
    if plain.mode in _COLOUR_KEY_MODES and "transparency" in image.info:
        is_key = values == np.array(image.info["transparency"]).astype(values.dtype)
        values = masked_where(is_key.all(axis=-1) if is_key.ndim == 3 else is_key, values)
    return Stored(_as_shown(values, image, has_alpha=plain.mode.endswith("A")))


def _as_shown(values: NDArray[Any], image: Image.Image, *, has_alpha: bool = False) -> Raster:
    if has_alpha:
        colours = values[..., 0] if values.shape[-1] == 2 else values[..., :3]
        values = masked_where(values[..., -1] == 0, np.ascontiguousarray(colours))
    raster = Raster(values, has_channels=values.ndim == 3)
    try:
        orientation = image.getexif().get(ORIENTATION_TAG, 1)
    except SyntaxError:
        # Viewers show a picture with unreadable EXIF as it is stored, as Pillow does for JPEG.
        return raster
    return upright(raster, orientation)


def _indexed(image: Image.Image) -> Stored:
    indices = np.array(image)
    # Converting one pixel of each index leaves the kinds of palette and transparency to Pillow.
    swatch = image.resize((256, 1))
    swatch.frombytes(bytes(range(256)))
    rgba = np.array(swatch.convert("RGBA"))[0]
    transparent = tuple(np.flatnonzero(rgba[:, 3] == 0).tolist())
    return Stored(_as_shown(indices, image), palette=rgba[:, :3], transparent=transparent)


def _decode_png(path: Path, image: Any, scale_greys: bool) -> Stored:
    layout = image.tile[0][3]
    if layout not in ("RGB;16B", "RGBA;16B", "LA;16B", *_GREY_STEP):
        return convert(image)
    # Pillow keeps 8 bits of 16-bit colour, and misses the transparent grey of 2 or 4 bits.
    import imagecodecs

    with without_log_messages("imagecodecs", "PNG warning"):
        values = imagecodecs.png_decode(path.read_bytes())
    if layout in _GREY_STEP and not scale_greys:
        values //= _GREY_STEP[layout]
    return Stored(_as_shown(values, image, has_alpha=values.shape[2:] in ((2,), (4,))))


def _decode_netpbm(path: Path, image: Any) -> Stored:
    codec, _, offset, arguments = image.tile[0]
    if codec == "raw":
        values = np.array(image)
        return Stored(_as_shown(values.astype(np.uint16) if image.mode == "I" else values, image))
    # Pillow would stretch the numbers to a maximum of 255 or 65535, and cut colour to 8 bits.
    dtype = np.dtype(">u2" if arguments[-1] > 255 else "u1")
    shape = (image.height, image.width, 3) if image.mode == "RGB" else (image.height, image.width)
    with path.open("rb") as file:
        file.seek(offset)
        separator = " " if codec == "ppm_plain" else ""
        dtype_in_file = dtype.newbyteorder("=") if separator else dtype
        values = np.fromfile(file, dtype_in_file, count=int(np.prod(shape)), sep=separator)
    if values.size < np.prod(shape):
        raise ValueError("the file is truncated")
    return Stored(_as_shown(values.reshape(shape).astype(dtype.newbyteorder("=")), image))


def software(path: Path) -> str:
    """The program that a picture says it was written by."""
    with opened(path) as image:
        name = image.info.get("Software", image.info.get("comment", ""))
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def write_label_png(
    path: Path, labels: NDArray[Any], palette: NDArray[np.uint8] | None, missing: int | None
) -> None:
    """Write 8-bit labels as an indexed PNG, and 16-bit ones as grey; `missing` is transparent."""
    image = Image.fromarray(labels)
    if palette is not None:
        image.putpalette(palette.tobytes())
    options = {} if missing is None else {"transparency": missing}
    image.save(path, "PNG", pnginfo=_png_signature(), **options)


def write_png(path: Path, planes: NDArray[Any]) -> None:
    """Write grey or RGB; pixels with every channel masked are transparent."""
    values = np.ma.filled(planes, 0)
    missing = np.ma.getmaskarray(planes).all(axis=-1, keepdims=True)
    if missing.any():
        alpha = np.where(missing, 0, full_scale(values.dtype)).astype(values.dtype)
        values = np.concatenate([values, alpha], axis=-1)
    if values.dtype == np.uint16 and values.shape[-1] > 1:
        import imagecodecs

        encoded = imagecodecs.png_encode(np.ascontiguousarray(values))
        with path.open("wb") as file:
            file.write(encoded[:_PNG_HEADER_BYTES])
            for name, text, _ in _png_signature().chunks:
                PngImagePlugin.putchunk(file, name, text)
            file.write(encoded[_PNG_HEADER_BYTES:])
    else:
        # On a photograph the default level takes several times as long, and gains little.
        _from_planes(values).save(path, "PNG", pnginfo=_png_signature(), compress_level=2)


def write_jpeg(path: Path, planes: NDArray[Any]) -> None:
    """Write 8-bit grey or RGB; masked values are black."""
    _from_planes(np.ma.filled(planes, 0)).save(path, "JPEG", quality=95, comment=SIGNATURE)


def _from_planes(planes: NDArray[Any]) -> Image.Image:
    return Image.fromarray(planes[..., 0] if planes.shape[-1] == 1 else planes)


def _png_signature() -> PngImagePlugin.PngInfo:
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", SIGNATURE)
    return info
