"""Many runs on one GPU at once.

One small run cannot fill a GPU. So each gets a thread, a CUDA stream and a random state, and
they pass a baton: only its holder builds or records steps, while the others replay theirs.
"""

import threading
from collections import defaultdict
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
# So are streams, since memory is cached by stream.
_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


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


@contextmanager
def own_stream(device: torch.device) -> Iterator[None]:
    """Leave the default stream, which all threads share and on which no graph can be recorded."""
    if device.type != "cuda" or torch.cuda.current_stream() != torch.cuda.default_stream():
        yield
        return
    idle = _idle_streams[device]
    stream = idle.pop() if idle else torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()
    idle.append(stream)


def run_together(runs: Sequence[Callable[[], T]], device: torch.device) -> list[T]:
    """The results of `runs`, each the same as if it had run alone."""
    if len(runs) == 1:
        return [runs[0]()]

    def take_part(run: Callable[[], T]) -> T:
        turn = _Turn(device)
        _turn.set(turn)
        turn.take()
        try:
            with own_stream(device):
                return run()
        finally:
            turn.leave()

    return list(_threads.map(take_part, runs))
