import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

import cystlens
from cystlens.encoders.extraction import Extractor
from cystlens.slides.opening import open_slide
from cystlens.tiles.grid import Tiling
from cystlens.tiles.quality import Fault
from cystlens.tiles.tissue import find_tissue
from helpers.slide_files import wall

PIXELS = wall(768, 512)


def read(path):
    with open_slide(path) as slide:
        return slide.overview(1).astype(int)


def tissue_in(pixels, folder):
    Image.fromarray(np.asarray(pixels).clip(0, 255).astype(np.uint8)).save(
        folder / "photo.png", compress_level=1
    )
    with open_slide(folder / "photo.png") as slide:
        tissue = find_tissue(slide)
        return tissue, Extractor(Tiling(mpp=None), []).extract(slide, tissue).layout


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp", "heic"])
def test_formats(tmp_path, suffix):
    image = Image.fromarray(PIXELS)
    (pillow_heif.from_pillow(image) if suffix == "heic" else image).save(tmp_path / f"a.{suffix}", quality=95)
    assert np.abs(read(tmp_path / f"a.{suffix}") - PIXELS).mean() < 4


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as image:
        assert np.array_equal(read(tmp_path / "a.jpg"), ImageOps.exif_transpose(image))


@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_malformed_exif_is_survived(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=b"Exif\x00\x00II*\x00\xff\xff\xff\x7fjunk")
    assert read(tmp_path / "a.jpg").shape == PIXELS.shape


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_sixteen_bit_files_are_scaled_by_their_true_depth(tmp_path, bits):
    deep = PIXELS.astype(np.uint16) << (bits - 8)
    tifffile.imwrite(tmp_path / "a.tif", deep, photometric="rgb")
    cv2.imwrite(str(tmp_path / "a.png"), deep[..., ::-1])
    assert np.array_equal(read(tmp_path / "a.tif"), PIXELS) and np.array_equal(
        read(tmp_path / "a.png"), PIXELS
    )


def test_cmyk_and_alpha(tmp_path):
    Image.fromarray(PIXELS).convert("CMYK").save(tmp_path / "a.jpg", quality=98)
    assert np.abs(read(tmp_path / "a.jpg") - PIXELS).mean() < 3
    clear = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)])
    clear[:, :100] = 0
    Image.fromarray(clear).save(tmp_path / "a.png")
    assert read(tmp_path / "a.png")[:, :100].min() == 255


def test_greyscale_and_fluorescence_are_refused_by_name(tmp_path):
    grey = Image.fromarray(PIXELS).convert("L")
    glowing = np.zeros_like(PIXELS)
    glowing[..., 2] = 255 - np.asarray(grey)
    files = {"a.png": grey, "b.jpg": grey.convert("RGB"), "c.tif": grey, "d.png": Image.fromarray(glowing)}
    for name, image in files.items():
        image.save(tmp_path / name)
    errors = [facts["error"] for facts in cystlens.inspect(tmp_path)]
    assert ["a greyscale image" in error for error in errors] == [True, True, True, False]
    assert "a fluorescence image" in errors[3]


def test_eyepiece_ring_uneven_light_and_cast_leave_the_tissue_as_it_was(tmp_path):
    pixels = wall(1536, 1536)
    plain = tissue_in(pixels, tmp_path)[0].mask
    y, x = np.mgrid[-1:1:1536j, -1:1:1536j]
    radius = np.hypot(x, y)[..., None]
    phone = pixels * (1 - 0.3 * radius**2) * (1, 0.93, 0.78) * np.clip((0.95 - radius) * 40, 0.02, 1)
    tissue, layout = tissue_in(phone, tmp_path)
    small = cv2.resize(radius, plain.shape)
    assert not tissue.mask[small > 0.96].any()
    assert (tissue.mask == plain)[small < 0.85].mean() > 0.95
    assert np.count_nonzero(layout.faults) <= 0.15 * len(layout.faults)


@pytest.mark.parametrize("shade", [0, 255])
def test_tiles_under_a_scale_bar_are_left_out(data, tmp_path, shade):
    pixels = np.array(Image.open(data / "photos" / "OSCC_400x_1.jpg"))
    pixels[1400:1416, 1600:1900] = shade
    layout = tissue_in(pixels, tmp_path)[1]
    barred = layout.grid.corners[layout.faults == Fault.SCALE_BAR]
    assert 1 <= len(barred) <= 4
    assert (barred >= (1500, 1000)).all()


def test_large_photo_is_tiled_not_shrunk(tmp_path):
    layout = tissue_in(wall(3840, 2160), tmp_path)[1]
    assert layout.grid.tile_width == 256 and len(layout.usable.corners) > 30
