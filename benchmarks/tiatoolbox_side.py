"""TIAToolbox's features for the tiles in a cystlens HDF5 file. Run by `peer.py` in the peer's environment."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
from tiatoolbox.models.architecture.vanilla import CNNBackbone
from tiatoolbox.models.dataset import dataset_abc
from tiatoolbox.models.engine.deep_feature_extractor import DeepFeatureExtractor
from tiatoolbox.models.engine.io_config import IOPatchPredictorConfig


def scaled(tile):
    return np.asarray(tile, np.float32) / 255


def main(slide, corners, mpp, out):
    import torchvision
    import zarr

    corners = np.array(json.loads(Path(corners).read_text()))
    # The same tiles on both sides. The peer is spared finding the tissue.
    boxes = np.hstack([corners, corners + 224])
    dataset_abc.PatchExtractor.get_coordinates = staticmethod(lambda *_, **__: boxes)
    # Its ResNet-18 downloads from elsewhere; the values of the weights do not change the time.
    build = torchvision.models.resnet18
    torchvision.models.resnet18 = lambda *_, **__: build()
    from tiatoolbox.models.architecture import vanilla

    vanilla.torch_cnn_backbone_dict["resnet18"] = torchvision.models.resnet18
    model = CNNBackbone("resnet18")
    model.preproc_func = scaled
    config = IOPatchPredictorConfig(
        input_resolutions=[{"units": "mpp", "resolution": float(mpp)}],
        patch_input_shape=(224, 224),
        stride_shape=(224, 224),
    )
    shutil.rmtree(out, ignore_errors=True)
    extractor = DeepFeatureExtractor(model=model, batch_size=32, num_workers=2, device="cpu", verbose=False)
    written = extractor.run(
        [Path(slide)],
        patch_mode=False,
        ioconfig=config,
        save_dir=Path(out),
        auto_get_mask=False,
        output_type="zarr",
    )
    features = zarr.open(str(next(iter(written.values()))), mode="r")["features"]
    assert features.shape == (len(boxes), 512), features.shape


if __name__ == "__main__":
    main(*sys.argv[1:])
