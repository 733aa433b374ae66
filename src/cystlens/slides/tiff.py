"""Tiled, pyramidal or very large TIFF and OME-TIFF that is no scanner's own format."""

from contextlib import ExitStack
from pathlib import Path

from defusedxml import ElementTree
from tifffile import PHOTOMETRIC, RESUNIT, TiffFile, TiffPage

from cystlens.errors import InputError
from cystlens.slides.chunks import ChunkCache, ChunkedLevel
from cystlens.slides.colour import not_brightfield
from cystlens.slides.slide import SLIDE_PIXELS, SYNTHETIC, Slide, plausible_mpp
from cystlens.slides.tiff_levels import (
    codec_level,
    decodes_directly,
    jpeg_levels,
    refuse_if_truncated,
    unscanned_chunks,
)

_MICRONS = {"nm": 1e-3, "µm": 1.0, "um": 1.0, "micron": 1.0, "\\u00B5m": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICRONS_PER_UNIT = {RESUNIT.INCH: 25_400.0, RESUNIT.CENTIMETER: 10_000.0}
_STRIP_ROWS_KEPT = 640


def open_tiff_file(path: Path, resources: ExitStack) -> TiffFile:
    # OME-TIFF can name other files, which must not be opened.
    tiff = resources.enter_context(TiffFile(path, _multifile=False))
    tiff.filehandle.set_lock(True)
    if not tiff.pages:
        raise InputError(f"Cannot read {path}: the file is truncated. Copy it again from its source.")
    return tiff


def refuse_unless_colour(tiff: TiffFile, path: Path) -> None:
    page = tiff.pages.first
    if tiff.is_ndpi and (page.ndpi_tags or {}).get("Wavelength"):
        raise not_brightfield(path, "fluorescence")
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        several = tiff.is_qpi or "C" in tiff.series[0].axes or page.samplesperpixel > 2
        raise not_brightfield(path, "multichannel fluorescence" if several else "greyscale")


def is_plain_photo(tiff: TiffFile) -> bool:
    page = tiff.pages.first
    small = page.imagewidth * page.imagelength <= SLIDE_PIXELS
    tiled_rgb = page.is_tiled and page.bitspersample == 8 and page.photometric != PHOTOMETRIC.SEPARATED
    return small and not tiled_rgb and not tiff.series[0].is_pyramidal


def tiff_slide(tiff: TiffFile, path: Path, resources: ExitStack) -> Slide:
    pages = _pyramid(tiff)
    base = pages[0]
    if base.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) or base.samplesperpixel < 3:
        raise InputError(f"Cannot read {path}: its colours are not stored as RGB. Export it as an RGB TIFF.")
    # A row of tiles needs every strip that it crosses, or each tile would decode them all again.
    cache = ChunkCache(0 if base.is_tiled else base.imagewidth * 3 * (_STRIP_ROWS_KEPT + base.rowsperstrip))
    resources.callback(cache.clear)
    levels: list[ChunkedLevel] = []
    for page in reversed(pages):
        refuse_if_truncated(page, path)
        downsample = level_downsample(base, page)
        direct = decodes_directly(page)
        levels += (
            jpeg_levels(page, downsample, cache) if direct else [codec_level(page, downsample, cache, path)]
        )
    planes = {"plane": "the first of several"} if "Z" in tiff.series[0].axes else {}
    return Slide(
        path=path,
        format="ome-tiff" if tiff.is_ome else "tiff",
        width=base.imagewidth,
        height=base.imagelength,
        levels=sorted(levels, key=lambda level: level.downsample),
        scanned=len(pages) > 1,
        mpp=tiff_mpp(tiff),
        scanner=SYNTHETIC if base.description == SYNTHETIC else None,
        unscanned=unscanned_chunks(base),
        details=planes,
    )


def level_downsample(base: TiffPage, page: TiffPage) -> float:
    """The factor by which the page was reduced, free of the rounding of its size."""
    ratio = base.imagewidth / page.imagewidth
    return round(ratio) if abs(base.imagewidth / round(ratio) - page.imagewidth) <= 1 else ratio


def tiff_mpp(tiff: TiffFile) -> float | None:
    if tiff.ome_metadata:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        if pixels is not None and (size := pixels.get("PhysicalSizeX")):
            return plausible_mpp(float(size) * _MICRONS.get(pixels.get("PhysicalSizeXUnit", "µm"), 0))
    page = tiff.pages.first
    unit = _MICRONS.get((tiff.imagej_metadata or {}).get("unit", ""))
    unit = unit or _MICRONS_PER_UNIT.get(RESUNIT(page.resolutionunit), 0)
    return plausible_mpp(unit / page.resolution[0]) if page.resolution[0] else None


def _pyramid(tiff: TiffFile) -> list[TiffPage]:
    """The largest image and its reductions, whether they are sub-images or pages of their own."""
    series = max(tiff.series, key=lambda one: one.keyframe.imagewidth * one.keyframe.imagelength)
    pages = [level.keyframe for level in series.levels]
    for other in sorted((one.keyframe for one in tiff.series), key=lambda page: -page.imagewidth):
        reduction = pages[0].imagewidth / other.imagewidth
        same_view = abs(pages[0].imagelength / reduction - other.imagelength) <= 2
        if other.is_tiled and other.is_reduced and same_view and other.imagewidth < pages[-1].imagewidth:
            pages.append(other)
    return pages
