"""The encoders, by name. A new one is a new record."""

from msgspec.structs import replace

from cystlens.errors import UsageError, suggestion
from cystlens.networks.settings import EncoderRecord

_RESNET18 = EncoderRecord(
    architecture="resnet18",
    weights="timm/resnet18.a1_in1k",
    revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
    licence="Apache-2.0",
    features=512,
    giga_macs=1.82,
)
_VGG16 = EncoderRecord(
    architecture="vgg16",
    weights="timm/vgg16.tv_in1k",
    revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    licence="BSD-3-Clause",
    features=512,
    giga_macs=15.3,
)
_DENSENET121 = EncoderRecord(
    architecture="densenet121",
    weights="timm/densenet121.ra_in1k",
    revision="92007b6200e0b4a4fe68cb4e3947022a928aaaae",
    licence="Apache-2.0",
    precision="float32",
    features=1024,
    giga_macs=2.9,
)
_SMALL = EncoderRecord(
    architecture="pc-relieff",
    weights=None,
    licence="MIT",
    mean=(0, 0, 0),
    deviation=(1, 1, 1),
    size=64,
    precision="float32",
    features=256,
    giga_macs=0.043,
)

ENCODERS = {
    "resnet18-stages": replace(_RESNET18, pooling="stages", size=128, features=896, giga_macs=0.46),
    "resnet18": _RESNET18,
    "resnet50": replace(
        _RESNET18,
        architecture="resnet50",
        weights="timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        features=2048,
        giga_macs=4.1,
    ),
    "densenet121": _DENSENET121,
    "densenet169": replace(
        _DENSENET121,
        architecture="densenet169",
        weights="timm/densenet169.tv_in1k",
        revision="main",
        features=1664,
        giga_macs=3.4,
    ),
    "inception_v3": EncoderRecord(
        architecture="inception_v3",
        weights="timm/inception_v3.tv_in1k",
        revision="393d84cc85c467d8fbc0dc81a65c04e87a32572c",
        licence="Apache-2.0",
        mean=(0.5, 0.5, 0.5),
        deviation=(0.5, 0.5, 0.5),
        size=299,
        least_size=75,
        precision="float32",
        features=2048,
        giga_macs=5.7,
    ),
    "vgg16": _VGG16,
    "vgg16-flat": replace(_VGG16, pooling="flat", features=25_088),
    "vgg19": replace(
        _VGG16, architecture="vgg19", weights="timm/vgg19.tv_in1k", revision="main", giga_macs=19.5
    ),
    "pc-relieff": _SMALL,
    "standard-cnn": replace(_SMALL, architecture="standard-cnn", features=512, giga_macs=0.079),
}


def encoder_record(name: str, side: int | None = None, *, frozen: bool = False) -> EncoderRecord:
    if name not in ENCODERS:
        raise UsageError(f"There is no encoder '{name}'. {suggestion(name, ENCODERS)}")
    record = ENCODERS[name]
    if side and side < record.least_size:
        raise UsageError(f"The encoder {name} needs an input of at least {record.least_size} px, not {side}.")
    if frozen and not record.weights:
        raise UsageError(
            f"The encoder {name} has no pretrained weights. Use it in a recipe that trains its network."
        )
    return record
