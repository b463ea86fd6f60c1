"""Where a sweep's work runs: in this process, in one process for each device, or on Ray."""

import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from queue import SimpleQueue
from typing import Any

import torch

from degnet.errors import DegnetError
from degnet.progress import reporting
from degnet.runtime import Device, pick_device

Work = Callable[[torch.device], Any]
Pool = Callable[[Sequence[Work]], Iterator[tuple[int, Any]]]
"""Gives the position and result of each piece of work as it ends; a failure's is its exception."""

TRIES = 2


def attempt(work: Work, device: Device) -> Any:
    """The result of `work`, or its failure as an error that can travel between processes."""
    try:
        return work(pick_device(device))
    except Exception as error:
        return _failure(error)


def _failure(error: Exception) -> DegnetError:
    kind = "" if isinstance(error, DegnetError) else f"{type(error).__name__}: "
    return DegnetError(f"{kind}{error}")


def _attempt_alone(work: Work, device: Device) -> Any:
    """One thread a run: sums then round alike, and results do not depend on the pool."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with reporting(None):
            return attempt(work, device)
    finally:
        torch.set_num_threads(threads)


def _attempt_in_worker(work: Work, device: str) -> Any:
    """A CUDA error sticks to its process, so such a worker ends and the pool asks a new one."""
    if torch.cuda.is_initialized() and attempt(torch.cuda.synchronize, device) is not None:
        os._exit(1)
    return _attempt_alone(work, device)


@contextmanager
def open_pool(device: Device, workers: int | None, ray_address: str | None) -> Iterator[Pool]:
    """Without a number of `workers`, there is one for each GPU, or else for each core."""
    if ray_address:
        # Ray prints its notices, and stdout is for results.
        with redirect_stdout(sys.stderr), _ray_pool(ray_address, device) as pool:
            yield pool
        return
    first = pick_device(device)
    if first.type == "cpu":
        devices = ["cpu"] * (workers or torch.get_num_threads())
    else:
        gpus = [first.index] if ":" in str(device) else range(torch.cuda.device_count())
        devices = [f"cuda:{gpus[turn % len(gpus)]}" for turn in range(workers or len(gpus))]
    if workers == 1 or devices == ["cpu"]:
        yield lambda works: enumerate(_attempt_alone(work, devices[0]) for work in works)
        return
    with _process_pool(devices) as pool:
        yield pool


def _attempt_pickled(work: bytes, device: str) -> bytes:
    # As plain bytes, tensors stay out of shared memory, which containers keep small.
    return pickle.dumps(_attempt_in_worker(pickle.loads(work), device))


def _follow_parent() -> None:
    """End with the sweep, however it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def _process_pool(devices: list[str]) -> Iterator[Pool]:
    def hire() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _follow_parent)

    # An executor each, so that a worker's death costs only its own run.
    idle: SimpleQueue[tuple[str, ProcessPoolExecutor]] = SimpleQueue()
    for device in devices:
        idle.put((device, hire()))

    def hand_over(work: Work) -> Any:
        device, worker = idle.get()
        try:
            for _ in range(TRIES):
                try:
                    result = worker.submit(_attempt_pickled, pickle.dumps(work), device).result()
                    return pickle.loads(result)
                except BrokenProcessPool:
                    worker = hire()
            return DegnetError("Its process died, perhaps out of memory. Try fewer --workers.")
        finally:
            idle.put((device, worker))

    def pool(works: Sequence[Work]) -> Iterator[tuple[int, Any]]:
        positions = {threads.submit(hand_over, work): at for at, work in enumerate(works)}
        return ((positions[future], future.result()) for future in as_completed(positions))

    bystanders = set(multiprocessing.active_children())
    threads = ThreadPoolExecutor(len(devices))
    try:
        yield pool
    except BaseException:
        threads.shutdown(wait=False, cancel_futures=True)
        for process in set(multiprocessing.active_children()) - bystanders:
            process.terminate()
        raise
    finally:
        threads.shutdown()
        while not idle.empty():
            idle.get()[1].shutdown()


@contextmanager
def _ray_pool(address: str, device: Device) -> Iterator[Pool]:
    if not find_spec("ray"):
        raise DegnetError("--ray needs the ray extra. In degnet's folder: pip install '.[ray]'")
    if address == "local":
        raise DegnetError("--ray joins a running cluster. For this machine alone, use --workers.")
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise DegnetError(f"Cannot reach a Ray cluster at '{address}': {error}") from error
    resources = ray.cluster_resources()
    on_gpu = str(device) != "cpu" and resources.get("GPU", 0) > 0
    remote: Any = ray.remote(num_gpus=int(on_gpu), max_calls=0, max_retries=3)(_attempt_in_worker)
    # Each piece of work carries its images, so only enough are sent to keep the cluster busy.
    window = 2 * int(resources["GPU" if on_gpu else "CPU"])

    def pool(works: Sequence[Work]) -> Iterator[tuple[int, Any]]:
        waiting, running = list(enumerate(works)), dict[Any, int]()
        while waiting or running:
            while waiting and len(running) < window:
                position, work = waiting.pop(0)
                running[remote.remote(work, "cuda" if on_gpu else "cpu")] = position
            (finished,), _ = ray.wait(list(running))
            try:
                result = ray.get(finished)
            except ray.exceptions.RayError as error:
                result = _failure(error)
            yield running.pop(finished), result

    try:
        yield pool
    finally:
        ray.shutdown()
