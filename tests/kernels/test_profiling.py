import dataclasses
import json
from types import SimpleNamespace

import pytest
import torch

from degnet.errors import DegnetError
from degnet.profiling import kernel_limits, kernels
from degnet.profiling.kernel_cases import OPERATIONS, Case
from degnet.profiling.kernel_peers import PEERS, Peer
from degnet.profiling.kernel_plot import scaling_plot
from degnet.profiling.kernels import profile_kernels
from degnet.profiling.timing import peak_bytes
from degnet.progress import reporting

from .checks import needs_gpu

CASES = [Case(name, (2, 9, 6) if name == "hsic" else (2, 9, 5, 6)) for name in OPERATIONS]


def quick_profile(cases, peers, device="cpu"):
    return profile_kernels(cases, device=device, peers=peers, seconds=0, cold_start=False)


@pytest.fixture(scope="module")
def profile():
    return quick_profile(CASES, ["eager", "cdist"])


def test_every_peer_computes_the_same_thing(profile):
    assert len(profile.measurements) == 3 * len(CASES) - 1  # cdist has no HSIC
    for measurement in profile.measurements:
        assert measurement.failure is None
        assert max(measurement.value_error, measurement.gradient_error) < 1e-4


def test_a_cpu_profile_says_what_it_is_and_fits_json(profile):
    document = json.loads(json.dumps(dataclasses.asdict(profile)))
    assert document["backend"] == "torch"
    assert "not the Triton kernels" in document["description"]


def test_speedup_is_the_geometric_mean_of_the_ratios(profile):
    ours, eager = (
        torch.tensor([m.forward_backward.median_ms for m in profile.measurements if m.peer == peer])
        for peer in ("degnet", "eager")
    )
    speedup = next(speedup for speedup in profile.speedups if speedup.peer == "eager")
    assert speedup.geometric_mean == pytest.approx(
        (eager / ours).log().mean().exp().item(), rel=1e-4
    )
    assert speedup.worst == pytest.approx((eager / ours).min().item(), rel=1e-4)


def test_plot_has_a_panel_per_operation_and_a_line_per_peer(profile):
    assert [len(axes.lines) for axes in scaling_plot(profile).axes] == [3, 3, 3, 3, 2]


def test_reports_progress_and_prints_nothing(capsys):
    calls, state = [], torch.get_rng_state()
    with reporting(lambda *call: calls.append(call)):
        quick_profile(CASES[:1], ["eager"])
    assert calls == [("Timing kernels", done, 2) for done in range(3)]
    assert capsys.readouterr() == ("", "")
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("error", "failure"),
    [(torch.OutOfMemoryError(), "out of memory"), (OSError("no compiler"), "OSError: no compiler")],
)
def test_a_failing_peer_is_recorded(monkeypatch, error, failure):
    def build(case):
        raise error

    monkeypatch.setitem(PEERS, "eager", Peer(build))
    profile = quick_profile(CASES[:1], ["eager"])
    assert [measurement.failure for measurement in profile.measurements] == [None, failure]
    assert profile.speedups == ()


def test_a_peer_too_large_for_a_cpu_is_not_run(monkeypatch):
    monkeypatch.setattr(kernels, "CPU_TEMPORARY_LIMIT", 100)
    eager = quick_profile(CASES[:1], ["eager"]).measurements[1]
    assert (eager.failure, eager.forward) == ("out of memory", None)


def test_peak_memory_counts_what_is_held_at_once():
    def call():
        for _ in range(3):
            torch.empty(1000)

    assert peak_bytes(call, torch.device("cpu")) == 4000


def test_arithmetic_limit(monkeypatch):
    card = SimpleNamespace(major=9, minor=0, multi_processor_count=100, clock_rate=1_000_000)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(torch.version, "hip", None)
    case = Case("weighted-l1", (10, 1000, 1000, 128))  # 12.8 G instructions at 12.8 T a second
    assert kernel_limits.least_ms(case, torch.device("cuda")) == pytest.approx(1.0)


def test_cases_read_back_their_own_text():
    assert [Case.parse(str(case)) for case in CASES] == CASES


@pytest.mark.parametrize(
    ("text", "message"),
    [("l2:1,2,3,4", "No operation"), ("hsic:1,2", "classes,N,D"), ("hsic", "not of the form")],
)
def test_bad_cases_are_named(text, message):
    with pytest.raises(DegnetError, match=message):
        Case.parse(text)


@needs_gpu
def test_a_gpu_profile_includes_graphs():
    profile = quick_profile(CASES[-2:], ["eager", "compile"], device="cuda")
    assert profile.backend == "triton"
    assert all(m.failure is None and m.graph_forward_backward for m in profile.measurements)
