"""Many runs on one GPU at once.

One small run cannot fill a GPU. So each gets a thread, a CUDA stream and a random state, and
they pass a baton: only its holder builds or records steps, while the others replay theirs.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

T = TypeVar("T")

_baton = threading.Lock()
# Threads are kept, since cuDNN's plans are cached by thread. torch has 32 streams to hand out.
_threads = ThreadPoolExecutor(32)


class _Turn:
    """A run's claim on the process's random generators, which dropout and sampling draw from."""

    def __init__(self, device: torch.device) -> None:
        self.gpu = torch.cuda.default_generators[device.index] if device.type == "cuda" else None
        self.cpu_state = torch.Generator().get_state()
        self.gpu_state = torch.Generator(device) if self.gpu else None

    def take(self) -> None:
        _baton.acquire()
        self._swap_random_states()

    def leave(self) -> None:
        self._swap_random_states()
        _baton.release()

    def _swap_random_states(self) -> None:
        cpu_state, self.cpu_state = self.cpu_state, torch.get_rng_state()
        torch.set_rng_state(cpu_state)
        if self.gpu and self.gpu_state:
            gpu_state, self.gpu_state = self.gpu_state, self.gpu.graphsafe_get_state()
            self.gpu.graphsafe_set_state(gpu_state)


_turn: ContextVar[_Turn | None] = ContextVar("turn", default=None)


@contextmanager
def giving_way() -> Iterator[None]:
    """Let other runs work while this one waits for the device."""
    if turn := _turn.get():
        turn.leave()
    try:
        yield
    finally:
        if turn:
            turn.take()


def run_together(runs: Sequence[Callable[[], T]], device: torch.device) -> list[T]:
    """The results of `runs`, each the same as if it had run alone."""
    if len(runs) == 1:
        return [runs[0]()]
    if device.type == "cuda":
        torch.cuda.synchronize(device)

    def take_part(run: Callable[[], T]) -> T:
        if device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream(device))
        turn = _Turn(device)
        _turn.set(turn)
        turn.take()
        try:
            return run()
        finally:
            turn.leave()

    return list(_threads.map(take_part, runs))
