"""Finding image files, and reading each as a viewer would show it."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from neurotopo.schema.options import examples

# Formats that Pillow reads only with a plugin are here too: they must fail, not vanish.
SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".jxl"}
    | {".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"}
)
BACKGROUND = (128, 128, 128)  # shows through transparent pixels


def find_images(folder: Path) -> list[Path]:
    """The images in a folder and below it, sorted, without hidden files and folders."""
    if not folder.is_dir():
        hint = " For one picture, give a list of that file." if folder.exists() else ""
        raise FileNotFoundError(f"images must be a folder, but there is none at {folder}.{hint}")
    found = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
    if not found:
        raise ValueError(f"{folder} holds no images (files ending {', '.join(sorted(SUFFIXES))}).")
    return sorted(found)


def by_label(paths: Iterable[Path]) -> dict[str, Path]:
    """A picture is labelled by its file's name without the extension."""
    found: dict[str, Path] = {}
    for path in paths:
        if path.stem in found:
            raise ValueError(
                "An image is labelled by its file name without the extension, which "
                f"{examples(map(str, [found[path.stem], path]))} share. Rename them so that each "
                "is unique."
            )
        found[path.stem] = path
    return found


def label_folder(paths: list[Path]) -> dict[str, list[str]]:
    """`image`, and with several subfolders their names as `category`, for a folder's pictures.

    Where subfolders reuse a file name, every label is a path: "faces/001".
    """
    top = Path(os.path.commonpath([path.parent for path in paths]))
    names = [path.relative_to(top) for path in paths]
    categories = [name.parts[0] if name.parent.name else "" for name in names]
    in_paths = [name.with_suffix("").as_posix() for name in names]
    needs_paths = len({path.stem for path in paths}) < len(set(in_paths)) == len(paths)
    labels = {"image": in_paths if needs_paths else list(by_label(paths))}
    return labels | ({"category": categories} if any(categories) else {})


def _raise(error: OSError) -> None:
    raise error


def read_image(path: Path | str) -> Image.Image:
    """An upright 8-bit RGB image."""
    try:
        with Image.open(path) as image:
            # Cameras' MPO files are one photograph with previews.
            if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                raise ValueError("it has several frames; save each as a file")
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _as_rgb(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the image {path}: {error}. Replace or remove it.") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255, which turns a 16-bit image white.
        return Image.fromarray(
            to_uint8(np.asarray(image), 1 if image.mode == "F" else 65535)
        ).convert("RGB")
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_uint8(pixels: np.ndarray, white: int) -> np.ndarray:
    low, high = pixels.min(), pixels.max()
    slack = white / 510  # rounding may leave values just outside, where they round back in
    if not (-slack < low and high < white + slack):
        raise ValueError(
            f"pixels of type {pixels.dtype} must lie between 0 and {white}, but span {low:g} to "
            f"{high:g}; rescale them, or convert them to uint8"
        )
    return np.rint(pixels.astype(np.float32) * (255 / white)).astype(np.uint8)


def from_pixels(pixels: np.ndarray) -> Image.Image:
    """An 8-bit RGB image from (height, width) or (height, width, 1, 3 or 4) values."""
    if pixels.dtype != np.uint8:
        is_16_bit = pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2
        pixels = to_uint8(pixels, 65535 if is_16_bit else 255 if pixels.dtype.kind in "iu" else 1)
    return _as_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))
