"""Frozen encoders in PyTorch, for a GPU."""

import torch

from cystlens.arrays import Floats, Pixels
from cystlens.errors import UsageError
from cystlens.networks.architectures import Encoder, exact_convolutions
from cystlens.networks.settings import EncoderRecord


def has_cuda() -> bool:
    return torch.cuda.is_available()


def encoder_on(device: str, record: EncoderRecord, side: int) -> Encoder:
    if device == "cuda" and not has_cuda():
        raise UsageError(
            "The features are to come from a GPU, and PyTorch finds none here. Use --device cpu."
        )
    return Encoder(record, side).eval().to(device)


def encoded(encoder: Encoder, tiles: Pixels, half: bool) -> Floats:
    """Tiles go to the device as bytes, a quarter of their size as numbers."""
    device = encoder.mean.device
    try:
        with torch.inference_mode(), exact_convolutions(), torch.autocast(device.type, torch.float16, half):
            features = encoder(torch.from_numpy(tiles).to(device)).float()
    except RuntimeError as error:
        raise UsageError(f"The GPU failed ({str(error)[:200]}). Free it, or use --device cpu.") from error
    if not features.isfinite().all():
        raise UsageError("This encoder overflows in half precision. Use --precision float32.")
    return features.cpu().numpy()
