"""PNG, JPEG and the other everyday pictures, through Pillow."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from . import geotiff, sidecars
from .colours import full_scale
from .formats import NODATA_TAG, SIGNATURE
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
_MID_GREYS = (128, (128,) * 3, (127,) * 4)
_END_OF_JPEG = b"\xff\xd9"
_pixel_limit_lock = threading.Lock()


@contextmanager
def opened(path: Path) -> Iterator[Any]:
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


def decode(path: Path, *, scale_greys: bool, is_picture: bool) -> Stored:
    """Read a picture. `scale_greys` spreads the values of a 2- or 4-bit PNG over 0 to 255."""
    with opened(path) as image:
        if image.format == "TIFF":
            from . import tiff

            return tiff.decode(path, defer=False, is_picture=is_picture, axes=None, scene=None)
        check_size(image.size[::-1], len(image.getbands()))
        # The further frames of a JPEG are a phone's previews and gain maps.
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save its frames as images or as a TIFF stack")
        driver = {"MPO": "JPEG", "PPM": "PNM"}.get(str(image.format), str(image.format))
        layout = image.tile[0][3] if image.format == "PNG" else None
        if has_sidecars := sidecars.describe(path):
            # A world file places the pixels as they are stored.
            with suppress(SyntaxError):
                image.getexif().pop(ORIENTATION_TAG, None)
        if layout in ("RGB;16B", "RGBA;16B", "LA;16B", *_GREY_STEP):
            stored = _decode_png(path, image, 1 if scale_greys else _GREY_STEP.get(str(layout), 1))
        elif image.format == "PPM" and image.mode not in ("1", "F"):
            stored = _decode_netpbm(path, image)
        else:
            stored = convert(image)
    return geotiff.with_sidecars(stored, path, driver) if has_sidecars else stored


def _check_complete(image: Image.Image) -> None:
    """Refuse a file whose data ends early but properly: Pillow gives it black or grey rows."""
    name, (width, height) = getattr(image, "filename", ""), image.size
    if image.format == "PNG":
        # The last pass of an interlaced PNG has every other row.
        rows = (image.crop((0, row, width, row + 1)) for row in range(height)[-2:])
        if any(row.getbbox(alpha_only=False) is None for row in rows) and Path(name).is_file():
            _libpng_decode(Path(name))
    elif image.format == "JPEG" and image.getpixel((-1, -1)) in _MID_GREYS and Path(name).is_file():
        # libjpeg only warns. Bytes after the last scan change no picture that is complete.
        data = Path(name).read_bytes()
        padded = data.removesuffix(_END_OF_JPEG) + bytes(range(255)) + _END_OF_JPEG
        if len({Image.open(io.BytesIO(one)).tobytes() for one in (data, padded)}) > 1:
            raise ValueError("the file is truncated")


def convert(image: Image.Image) -> Stored:
    """The values of a Pillow image, upright, with transparency as the mask."""
    image.load()
    _check_complete(image)
    if image.mode == "P":
        return _indexed(image)
    plain = image
    if image.mode not in _PLAIN_MODES:
        plain = image.convert({"La": "LA", "PA": "RGBA", "RGBa": "RGBA"}.get(image.mode, "RGB"))
    # Pillow's own booleans are bytes of 0 and 255, which NumPy does not expect.
    values = np.array(plain.convert("L")) > 0 if plain.mode == "1" else np.array(plain)
    if (nodata := getattr(image, "tag_v2", {}).get(NODATA_TAG)) and values.ndim == 2:
        values = masked_where(values == float(nodata), values)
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
    if nodata := getattr(image, "tag_v2", {}).get(NODATA_TAG):
        indices = masked_where(indices == float(nodata), indices)
    is_own = image.info.get("Software") == SIGNATURE
    return Stored(_as_shown(indices, image), rgba[:, :3], transparent, is_own=is_own)


def _libpng_decode(path: Path) -> NDArray[Any]:
    import imagecodecs

    with without_log_messages("imagecodecs", "PNG warning"):
        try:
            return imagecodecs.png_decode(path.read_bytes())
        except imagecodecs.PngError as error:
            raise ValueError(f"the file is truncated or damaged ({error})") from None


def _decode_png(path: Path, image: Any, step: int) -> Stored:
    """Pillow keeps 8 bits of 16-bit colour, and misses the transparent grey of 2 or 4 bits."""
    values = _libpng_decode(path)
    values //= step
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
    # Given a file, Pillow's JPEG encoder does not notice a write that a full disk cuts short.
    encoded = io.BytesIO()
    _from_planes(np.ma.filled(planes, 0)).save(encoded, "JPEG", quality=95, comment=SIGNATURE)
    path.write_bytes(encoded.getvalue())


def _from_planes(planes: NDArray[Any]) -> Image.Image:
    return Image.fromarray(planes[..., 0] if planes.shape[-1] == 1 else planes)


def _png_signature() -> PngImagePlugin.PngInfo:
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", SIGNATURE)
    return info
