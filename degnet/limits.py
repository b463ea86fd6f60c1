"""Sizes past which input is refused before any work starts."""

from degnet.errors import DegnetError

LIMITS = {
    "pixels in an image": 120_000_000,
    "pixels a side of model input": 1024,
    "classes": 2000,
    "shots": 10_000,
    "unlabelled images": 100_000,
}


def check_limit(what: str, count: int, where: object, remedy: str) -> None:
    if count > LIMITS[what]:
        raise DegnetError(
            f"{where}: {count:,} {what}, over the limit of {LIMITS[what]:,}. {remedy}"
        )
