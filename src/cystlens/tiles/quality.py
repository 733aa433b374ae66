"""Find tiles that are not worth judging."""

from enum import IntEnum

from cystlens.arrays import Pixels


class Fault(IntEnum):
    NONE = 0
    DAMAGED = 1
    BLURRED = 2
    DARK = 3


def tile_fault(tile: Pixels) -> Fault:
    return Fault.NONE
