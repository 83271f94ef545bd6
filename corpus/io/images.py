"""Decoding images as a person sees them."""

import contextlib
import io
import warnings
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFile, ImageOps, JpegImagePlugin

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.io.folders import list_files

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
ALMOST_BLACK = "almost_black"
"""The key under which a decoded image's `info` says that it fills only the darkest part of its 16 bits."""

_DARK = 64  # of 255: what 14 bits in 16 come to
_dark_folders: set[str] = set()
_ORIENTATION = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns at half the size that it refuses. `catch_warnings` would not be safe in the threads that decode.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def find_images(folder: Path | str) -> list[Path]:
    """The image files below a folder, sorted, without hidden files and other litter."""
    return [Path(folder, name) for name in list_files(Path(folder)) if is_image_name(name)]


def open_image(path: Path | str) -> Image.Image:
    """An image file in RGB, as a person sees it."""
    with open_binary(Path(path)) as file:
        return decode_image(file, str(path))


def open_binary(path: Path) -> IO[bytes]:
    """Open a regular file; a pipe with an image's name would block for ever."""
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
        return path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def decode_image(file: IO[bytes], name: str) -> Image.Image:
    """The image in a seekable stream, in RGB; `name` is for messages."""
    try:
        with _identify(file, name) as image:
            deep = image.mode[0] in "IF" or any(";16" in str(tile[3]) for tile in image.tile[:1])
            seen = as_seen(image)
            seen = seen.copy() if seen is image else seen
            if deep:
                _note_if_dark(seen, name)
            return seen
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is too large: {error}") from error
    except Exception as error:  # decoders raise nearly any type for a damaged file
        raise InputError(f"{name} is damaged: {error}.") from error


def _note_if_dark(seen: Image.Image, name: str) -> None:
    """Scanners and cameras store 10, 12 or 14 bits in 16, and the file does not say which. Warns once for a folder."""
    brightest = int(np.asarray(seen).max())
    if brightest > _DARK:
        return
    top = next(2**bits - 1 for bits in (8, 10, 12, 14) if brightest <= 2 ** (bits - 8))
    seen.info[ALMOST_BLACK] = top
    if (folder := str(Path(name).parent)) not in _dark_folders:
        _dark_folders.add(folder)
        log.warning("%s", almost_black(f"Some 16-bit images, such as {name},", top))


def almost_black(images: str, top: int) -> str:
    return (
        f"{images} use only values up to {top:,} of 65,535, and come out almost black. "
        f"The files do not say which value is white. If it is {top:,}, multiply their values by {65536 // (top + 1)}."
    )


def _identify(file: IO[bytes], name: str) -> ImageFile.ImageFile:
    head = file.read(32)
    file.seek(0)
    if head.startswith(b"\xff\xd8\xff"):
        image = JpegImagePlugin.JpegImageFile(file)  # Image.open would apply Pillow's lower, process-wide limit
        if image.width * image.height > limits.JPEG_PIXELS:
            raise InputError(
                f"{name} is too large: {image.width}×{image.height} pixels; the limit is {limits.JPEG_PIXELS:,}."
            )
        return image
    Image.init()
    try:
        return Image.open(file, formats=[kind for kind in _FORMATS if kind in Image.OPEN])
    except Image.UnidentifiedImageError:
        if not head:
            raise InputError(f"{name} is empty.") from None
        if head[4:8] == b"ftyp":
            raise InputError(f"{name} is HEIC or AVIF, which this Pillow cannot read; save it as JPEG.") from None
        if head.startswith(b"version https://git-lfs"):
            raise InputError(f"{name} is only a Git LFS pointer; run `git lfs pull`.") from None
        raise InputError(f"{name} is damaged, or not an image in a known format.") from None


def as_seen(image: Image.Image) -> Image.Image:
    """Upright 8-bit RGB, with transparent parts on white. The argument is left as it was."""
    image.load()  # Pillow turns a TIFF as it loads it, and then drops the tag
    turn = None
    with contextlib.suppress(Exception):  # viewers show an image whose EXIF block is broken
        turn = _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    seen = _to_rgb(image)
    if turn is not None:
        seen = seen.transpose(turn)
    if seen is not image:
        seen.info = {}  # or a second call would turn it again
    return seen


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return _to_eight_bits(image).convert("RGB")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        return _through_profile(image, profile)
    if image.has_transparency_data:
        layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey images to white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16") or image.format in ("PNG", "PPM"):
        white = 1.0 if image.mode == "F" else 65535.0
    else:  # 32-bit images do not say which value is white
        top = float(values.max())
        usual = (1.0, 255.0, 65535.0) if image.mode == "F" else (255.0, 65535.0)
        white = next((level for level in usual if top <= level), top)
    if isinstance(clear := image.info.get("transparency"), int):
        values = np.where(values == clear, white, values)
    return Image.fromarray(np.rint(np.clip(values / white, 0, 1) * 255).astype(np.uint8))


def _through_profile(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    try:
        seen = ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
    except (ImageCms.PyCMSError, OSError):
        seen = None
    return seen or image.convert("RGB")


def square(image: Image.Image, size: int) -> np.ndarray:
    """The central square, resized with a Lanczos filter: uint8 [size, size, 3]."""
    image = image if image.mode == "RGB" else as_seen(image)
    return np.array(ImageOps.fit(image, (size, size), Image.Resampling.LANCZOS))
