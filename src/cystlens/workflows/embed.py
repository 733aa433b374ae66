"""Write the tile features of images, for other tools to use."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from cystlens.encoders.choosing import encoder_record
from cystlens.encoders.extraction import Encoding, Extractor
from cystlens.encoders.graphs import pretrained_graph
from cystlens.encoders.runtime import Runner
from cystlens.encoders.survey import content_digest
from cystlens.errors import InputError, UsageError
from cystlens.files import PathLike, as_paths, distinct_file_names
from cystlens.models.recipe import load_recipe
from cystlens.parallel import map_images
from cystlens.progress import bar
from cystlens.reports.features import features_key, write_features
from cystlens.reports.names import Names
from cystlens.slides.finding import find_images, one_per_slide, telling_names
from cystlens.slides.opening import checked_mpp, open_slide
from cystlens.tiles.grid import MAX_INPUT, Tiling


@dataclass(frozen=True)
class Embedded:
    image: Path
    features: Path | None  # the HDF5 file
    error: str | None = None


def embed(
    paths: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    encoder: str | None = None,
    trust_remote_code: bool = False,
    tile_size: int | None = None,
    tile_mpp: float | None = None,
    mpp: float | None = None,
    overwrite: bool = False,
    pseudonyms: bool = False,
) -> list[Embedded]:
    """Write `<image>.h5` to `out` for each image, and for each image in a folder.

    Without options, the tiles and the encoder are the default recipe's. Files that are up to date are kept.
    """
    default, names, out, mpp = load_recipe("default"), Names(pseudonyms), Path(out), checked_mpp(mpp)
    encoder = encoder or default.branch[0].encoder
    record = encoder_record(encoder, tile_size, frozen=True, trusted=trust_remote_code)
    if tile_size is not None and not 0 < tile_size <= MAX_INPUT:
        raise UsageError(f"--tile-size must be from {record.least_size} to {MAX_INPUT} px.")
    tiling = default.tiles
    if tile_size or encoder != default.branch[0].encoder:
        tiling = Tiling(size=tile_size or record.size, input=tile_size or record.size)
    tiling = replace(tiling, mpp=checked_mpp(tile_mpp, "--tile-mpp") or tiling.mpp)
    images = one_per_slide(
        dict.fromkeys(
            file for path in as_paths(paths) for file in (find_images(path) if path.is_dir() else [path])
        )
    )
    if not images:
        raise UsageError("There is nothing to embed. Name slides, photos, or folders that hold some.")
    stems = distinct_file_names(map(names.file, images) if pseudonyms else telling_names(images))
    encodings = [Encoding(Runner(pretrained_graph(record, tiling.input)))]
    names.write_key(out)

    def write(job: tuple[Path, str]) -> Path:
        image, file = job[0], out / f"{job[1]}.h5"
        with open_slide(image, mpp) as slide:
            own_pixels = not (slide.mpp or slide.is_slide or tile_mpp)
        extractor, digest = (
            Extractor(replace(tiling, mpp=None) if own_pixels else tiling, encodings),
            content_digest(image),
        )
        key, before = extractor.key(digest, mpp), features_key(file)
        if before == key:
            progress.update(1)
            return file
        if before is not None and not overwrite:
            raise InputError(
                f"{file} was made from another image or with other settings. Choose another --out, or "
                "replace it with --overwrite."
            )
        found = extractor.cached(image, digest, mpp, progress.update)
        if not len(found.features[0]):
            raise InputError(
                f"No usable tissue was found in {image}. See what was found with 'cystlens inspect --out'."
            )
        write_features(file, found, tiling, Path(encoder).name, key)
        return file

    with bar("Embedding", len(images), "image") as progress:
        results = list(map_images(write, zip(images, stems, strict=True)))
    return [
        Embedded(image, None, str(result)) if isinstance(result, InputError) else Embedded(image, result)
        for image, result in zip(images, results, strict=True)
    ]
