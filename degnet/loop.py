"""The one training loop, and the optimiser that steps hand their loss to."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

from degnet.errors import DegnetError
from degnet.progress import report
from degnet.runtime import EAGER_SWITCH, is_eager, keep_freed_memory, uses_layer_kernels
from degnet.together import giving_way, own_stream

WARM_UP_STEPS = 1
REPLAYS_BETWEEN_CHECKS = 100
PIXELS_IN_STOCK = 1 << 23
PIXELS_IN_CACHE = 1 << 20
EPSILON = 1e-8
MOST_ADAM_TENSORS = 32


class Descent:
    """Adam over groups of `(parameters, rate)`. Calling it with a loss takes one step.

    With `decay_over`, rates warm up for 5% of that many steps and then fall linearly to zero.
    The schedule lives in tensors, so that it advances inside a CUDA graph.
    """

    def __init__(
        self,
        *groups: tuple[Iterable[Tensor], float],
        betas: tuple[float, float] = (0.9, 0.999),
        decay_over: int | None = None,
    ) -> None:
        self.groups = [list(parameters) for parameters, _ in groups]
        self.parameters = [parameter for group in self.groups for parameter in group]
        device = self.parameters[0].device
        self.betas, self.decay_over = betas, decay_over
        self.taken = torch.zeros((), device=device)
        self.peaks = [rate for _, rate in groups]
        self.rates = [torch.full((), rate, device=device) for rate in self.peaks]
        self.means = {each: torch.zeros_like(each) for each in self.parameters}
        self.squares = {each: torch.zeros_like(each) for each in self.parameters}
        self.counts = {each: torch.zeros_like(self.taken) for each in self.parameters}

    def __call__(self, loss: Tensor) -> Tensor:
        if self.decay_over:
            rising = (self.taken + 1) / (0.05 * self.decay_over)
            share = torch.minimum(rising, 1 - self.taken / self.decay_over)
            for rate, peak in zip(self.rates, self.peaks, strict=True):
                rate.copy_(share * peak)
        self.taken += 1
        for parameter in self.parameters:
            parameter.grad = None
        # Handing the pass to autograd's own thread takes longer than a small layer.
        with torch.autograd.set_multithreading_enabled(is_eager()):
            loss.backward(inputs=self.parameters)
        self.update()
        return loss.detach()

    @torch.no_grad()
    def update(self) -> None:
        # The class torch.optim.Adam would import the compiler, which takes over a second.
        for group, rate in zip(self.groups, self.rates, strict=True):
            used = {each: each.grad for each in group if each.grad is not None}
            weights, grads = list(used), list(used.values())
            means, squares, counts = (
                [state[each] for each in used] for state in (self.means, self.squares, self.counts)
            )
            if self._suits_our_kernel(weights):
                from degnet_kernels import layers

                rates = [rate] * len(used)
                layers.adam(weights, grads, means, squares, counts, rates, self.betas, EPSILON)
                continue
            adam(
                params=weights,
                grads=grads,
                exp_avgs=means,
                exp_avg_sqs=squares,
                max_exp_avg_sqs=[],
                state_steps=counts,
                fused=None if is_eager() else True,
                capturable=rate.is_cuda,
                amsgrad=False,
                beta1=self.betas[0],
                beta2=self.betas[1],
                lr=rate,
                weight_decay=0,
                eps=EPSILON,
                maximize=False,
            )

    def _suits_our_kernel(self, weights: list[Tensor]) -> bool:
        """It is compiled for each number of tensors, and pays only for a small network."""
        if not (uses_layer_kernels(self.taken.device) and 0 < len(weights) <= MOST_ADAM_TENSORS):
            return False
        return all(
            each.dtype == torch.float32 and each.stride() == self.means[each].stride()
            for each in weights
        )


class Stock:
    """Batches drawn ahead, since augmenting many takes no more calls than augmenting one.

    `draw(steps)` gives tensors whose first axis is the step.
    """

    def __init__(
        self, draw: Callable[[int], list[Tensor]], pixels_a_step: int, device: torch.device
    ) -> None:
        self.draw = draw
        room = PIXELS_IN_STOCK if _can_record(device) else PIXELS_IN_CACHE
        self.depth = 1 if is_eager() else max(1, room // pixels_a_step)
        self.place = torch.zeros(1, dtype=torch.long, device=device)
        self.tensors: list[Tensor] = []

    def refill(self, steps_left: int) -> None:
        drawn = self.draw(min(self.depth, steps_left))
        if self.tensors and len(drawn[0]) <= len(self.tensors[0]):
            # In place, since a recorded step keeps reading the same memory.
            for held, new in zip(self.tensors, drawn, strict=True):
                held[: len(new)] = new
        else:
            self.tensors = drawn
        self.place.zero_()

    def take(self) -> list[Tensor]:
        batch = [each.index_select(0, self.place)[0] for each in self.tensors]
        self.place += 1
        return batch


def train(
    stage: str,
    step: Callable[[], Tensor],
    steps: int,
    device: torch.device,
    stock: Stock | None = None,
) -> None:
    """Run `step`, which returns its loss, `steps` times, and keep its `stock` filled.

    On a GPU the step is recorded once and replayed, so it must keep all its state in tensors
    that it changes in place, and never read a tensor's value.
    """
    if not steps:
        return
    keep_freed_memory()
    total_loss = torch.zeros((), device=device)
    graph, done = None, 0

    def advance() -> None:
        total_loss.add_(step().detach())

    report(stage, 0, steps)
    with own_stream(device):
        while done < steps:
            if stock and done % stock.depth == 0:
                stock.refill(steps - done)
            stocked = stock.depth - done % stock.depth if stock else steps
            if done == WARM_UP_STEPS and _can_record(device):
                graph = _record(advance)
            if graph is None:
                advance()
            count = min(REPLAYS_BETWEEN_CHECKS, steps - done, stocked) if graph else 1
            with giving_way():
                if graph:
                    for _ in range(count):
                        graph.replay()
                finite = bool(total_loss.isfinite())
            done += count
            if not finite:
                raise DegnetError(
                    f"{stage}: the loss was not finite by step {done}. Lower the rate with "
                    "--set, and check that the model's weights and normalisation are sound."
                )
            report(stage, done, steps)


def _can_record(device: torch.device) -> bool:
    return device.type == "cuda" and not is_eager()


def _record(advance: Callable[[], None]) -> torch.cuda.CUDAGraph:
    # torch.cuda.graph would wait for the whole device every time, stalling runs on other streams.
    free, total = torch.cuda.mem_get_info()
    if free < total / 2:
        torch.cuda.empty_cache()  # The memory of finished graphs returns in no other way.
    graph = torch.cuda.CUDAGraph()
    try:
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            advance()
        finally:
            graph.capture_end()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise DegnetError(
            f"This model's steps cannot be recorded as a CUDA graph ({error}). Set the "
            f"environment variable {EAGER_SWITCH}=1 to run them one by one."
        ) from error
    return graph
