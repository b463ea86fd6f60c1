"""Accuracies as printed in the DEG-Net paper and the appendix of TOHAN (Chi et al., 2021).

The mnist-usps baselines of DEG-Net's Table 1 repeat its svhn-mnist rows, so they are left out.
"""

import csv
from functools import cache
from importlib.resources import files


@cache
def _rows() -> dict[tuple[str, str], dict[str, str]]:
    lines = (files("degnet.experiments") / "printed.csv").read_text().splitlines()
    return {(row["method"], row["task"]): row for row in csv.DictReader(lines)}


def printed_accuracy(method: str, task: str, shots: int) -> float | None:
    percent = _rows().get((method, task), {}).get("0" if method == "wa" else str(shots))
    return round(float(percent) / 100, 3) if percent else None
