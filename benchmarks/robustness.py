"""Calls on held-out patients whose files were shifted, and referral of other tissue: python benchmarks/robustness.py

The shifts are made here, at full resolution, with strengths and dyes that training does not use.
"""

import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import DATA, say_machine
from PIL import Image, ImageFilter
from sklearn.metrics import balanced_accuracy_score

import cystlens
from cystlens.models.model_file import load_model
from cystlens.workers import Workers
from cystlens.workflows.examining import Examination, Examiner
from helpers.running import rows_of, write_rows

DYES = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


def restained(image, *strengths):
    amounts = -np.log((np.asarray(image) + 1.0) / 256) @ np.linalg.inv(DYES)
    return Image.fromarray(
        (256 * np.exp(-(amounts * (*strengths, 1)) @ DYES) - 1).clip(0, 255).astype(np.uint8)
    )


def lit(image, *gains):
    return Image.fromarray((np.asarray(image) * gains).clip(0, 255).astype(np.uint8))


def zoomed(image, factor):
    side = image.width
    padded = Image.fromarray(np.pad(image, ((side, side), (side, side), (0, 0)), "reflect"))
    near, far = (1.5 * side + sign * side / factor / 2 for sign in (-1, 1))
    return padded.resize(image.size, Image.LANCZOS, (near, near, far, far))


SHIFTS = {
    "none": lambda image: image,
    "30% less haematoxylin, 30% more eosin": lambda image: restained(image, 0.7, 1.3),
    "30% more haematoxylin, 30% less eosin": lambda image: restained(image, 1.3, 0.7),
    "warm light": lambda image: lit(image, 1.1, 1, 0.83),
    "cool light": lambda image: lit(image, 0.83, 1, 1.1),
    "blur of 1.5 px": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "JPEG quality 30": lambda image: image,
    "20% larger": lambda image: zoomed(image, 1.2),
    "20% smaller": lambda image: zoomed(image, 0.8),
}


def verdict(model, paths):
    examiner = Examiner(model, Workers())
    return examiner.verdict(examiner.examine([Examination(path, None, "") for path in paths], {}, float), {})


def unfamiliar_share(model, paths, per_case):
    cases = [paths[start : start + per_case] for start in range(0, len(paths) - per_case + 1, per_case)]
    causes = [verdict(model, case).cause for case in cases]
    unfamiliar = sum(cause.startswith("Unfamiliar") for cause in causes)
    return f"{unfamiliar} of {len(cases)} unfamiliar, {sum(map(bool, causes))} referred"


def shifted_calls(name, recipe, work):
    images, rows = DATA / name / "images", rows_of(DATA / name / "cohort.csv")
    whole = cystlens.train(
        DATA / name / "cohort.csv", images=images, recipe=recipe, repeats=1, out=work / name
    )
    cases, results = rows_of(work / name / "predictions.csv"), defaultdict(list)
    for fold in "12345":
        held = {case["patient"]: case["truth"] for case in cases if case["fold"] == fold}
        table = write_rows(work / "cohort.csv", [row for row in rows if row["patient"] not in held])
        model = load_model(
            cystlens.train(
                table, images=images, recipe=recipe, repeats=1, out=work / "fold", overwrite=True
            ).model
        )
        for shift, change in SHIFTS.items():
            for patient, truth in held.items():
                paths = []
                for at, row in enumerate(row for row in rows if row["patient"] == patient):
                    paths.append(work / f"{at}.{'jpg' if 'JPEG' in shift else 'bmp'}")
                    change(Image.open(images / row["file"]).convert("RGB")).save(paths[-1], quality=30)
                results[shift].append((truth, verdict(model, paths)))
    for shift, own in results.items():
        accuracy = balanced_accuracy_score([truth for truth, _ in own], [one.top_class for _, one in own])
        referred, unfamiliar = np.mean(
            [(not one.call, one.cause.startswith("Unfamiliar")) for _, one in own], axis=0
        )
        print(f"| {name} | {shift} | {accuracy:.3f} | {referred:.0%} | {unfamiliar:.0%} |", flush=True)
    return load_model(whole.model)


def main(recipe="default"):
    say_machine()
    print("| Set | Shift | Balanced accuracy | Referred | As unfamiliar |\n|---|---|---|---|---|")
    with TemporaryDirectory() as folder:
        models = {name: shifted_calls(name, recipe, Path(folder)) for name in ("prostate", "oral")}
    files = {
        name: sorted((DATA / name).rglob("*.[jpt][pni][gf]"))
        for name in ("prostate", "oral", "photos", "textures")
    }
    for model, other, per_case in (
        ("prostate", "oral", 12),
        ("prostate", "photos", 1),
        ("prostate", "textures", 3),
        ("oral", "prostate", 24),
    ):
        print(
            f"A {model} model on {other}, {per_case} images a case: "
            f"{unfamiliar_share(models[model], files[other], per_case)}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
