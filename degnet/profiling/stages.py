"""Where the time of an adaptation goes, beside the same run in plain eager PyTorch."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from degnet.data.images import LabelledImages
from degnet.progress import report, reporting
from degnet.runtime import Device, eagerly, hardware_name, pick_device
from degnet.settings import Overrides
from degnet.stages.adapt import adapt
from degnet.stages.evaluate import evaluate
from degnet.together import run_together
from degnet.zoo.classifier import Classifier

BETWEEN_STAGES = "Everything else"


@dataclass(frozen=True)
class RunTiming:
    stages: dict[str, float]
    seconds: float
    accuracy: float


@dataclass(frozen=True)
class StageProfile:
    hardware: str
    ours: RunTiming
    eager: RunTiming
    cold_seconds: float | None
    """The process's first run on a GPU, which compiles kernels and loads libraries."""
    together_seconds: float | None
    """For each run, when many advance together."""


def profile_stages(
    model: Classifier,
    shots: LabelledImages,
    test: LabelledImages,
    method: str,
    *,
    settings: Overrides | None = None,
    together: int = 1,
    seed: int = 0,
    device: Device = None,
) -> StageProfile:
    device = pick_device(device)

    def run() -> Classifier:
        return adapt(model, shots, method, settings=settings, seed=seed, device=device)

    def timed(label: str) -> RunTiming:
        report(label, 0, 1)
        adapted, stages = _by_stage(run)
        return RunTiming(
            stages, sum(stages.values()), evaluate(adapted, test, device=device).accuracy
        )

    on_gpu = device.type == "cuda"
    cold = timed("Warming up").seconds if on_gpu else None
    ours = timed("Timing degnet")
    with eagerly():
        if on_gpu:
            timed("Warming up eager PyTorch")
        eager = timed("Timing eager PyTorch")
    each = None
    if together > 1:
        report(f"Timing {together} runs together", 0, 1)
        for _ in range(2 if on_gpu else 1):
            start = time.perf_counter()
            run_together([run] * together, device)
        each = (time.perf_counter() - start) / together
    return StageProfile(hardware_name(device), ours, eager, cold, each)


def _by_stage(run: Callable[[], Classifier]) -> tuple[Classifier, dict[str, float]]:
    """The loop reports only once the device has caught up, so the host's clock is enough."""
    seconds: dict[str, float] = defaultdict(float)
    last = time.perf_counter()

    def clock(stage: str, done: int, total: int) -> None:
        nonlocal last
        now = time.perf_counter()
        seconds[stage if done else BETWEEN_STAGES] += now - last
        last = now

    with reporting(clock):
        adapted = run()
    clock(BETWEEN_STAGES, 0, 0)
    seconds[BETWEEN_STAGES] = seconds.pop(BETWEEN_STAGES)
    return adapted, dict(seconds)


def chrome_trace(run: Callable[[], object], steps_a_stage: int = 3) -> bytes:
    """The first few reports' worth of each stage: a whole run would take gigabytes."""
    activities = list(torch.profiler.supported_activities())
    with torch.profiler.profile(activities=activities) as profiler:
        reports = 0

        def sample(stage: str, done: int, total: int) -> None:
            nonlocal reports
            reports = reports + 1 if done else 0
            if reports in (0, steps_a_stage):
                profiler.toggle_collection_dynamic(reports == 0, activities)

        with reporting(sample):
            run()
        profiler.toggle_collection_dynamic(True, activities)
    with TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        return path.read_bytes()
