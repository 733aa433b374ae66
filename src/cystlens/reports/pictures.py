"""The colours that all pages share, and pixels as JPEG and PNG."""

import base64

import cv2
import numpy as np
import simplejpeg

from cystlens.arrays import Flags, Floats, Pixels

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#f0e442", "#000000")
HEAT = ("#0072b2", "#f7f7f7", "#e69f00")
WEIGHT = "#007a59"
LEFT_OUT = "#222222"
CLOSELY = "#00693e"
_MASK_SIDE = 4000


def rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


def class_colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg(pixels: Pixels) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 85, colorsubsampling="420")


def png(pixels: Pixels) -> bytes:
    swap = cv2.COLOR_RGBA2BGRA if pixels.shape[2] == 4 else cv2.COLOR_RGB2BGR
    return cv2.imencode(".png", cv2.cvtColor(pixels, swap))[1].tobytes()


def fitted(width: int, height: int, side: int) -> tuple[int, int]:
    scale = min(1, side / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def heat_colours(values: Floats) -> Pixels:
    stops = np.array([rgb(colour) for colour in HEAT]).T
    return np.column_stack([np.interp(values, (0, 0.5, 1), channel) for channel in stops]).astype(np.uint8)


def tissue_overlay(mask: Flags) -> bytes:
    size = fitted(mask.shape[1], mask.shape[0], _MASK_SIDE)
    canvas = np.full((size[1], size[0], 4), (*rgb(PALETTE[2]), 0), np.uint8)
    canvas[..., 3] = cv2.resize(mask.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA)
    return png(canvas)
