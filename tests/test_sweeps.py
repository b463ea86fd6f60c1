import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import pytest
import torch

from degnet.data.arrays import npz_bytes
from degnet.data.load import load_images
from degnet.data.pixels import Shape
from degnet.experiments import dependence
from degnet.experiments.records import Plan, Record, read_records, write_record
from degnet.experiments.suite import BUILT_IN, load_suite
from degnet.experiments.workers import open_pool
from degnet.methods.method import Method
from degnet.methods.registry import METHODS
from degnet.settings import override

SUITE = """
tasks = [{ name = "print-hand", source = "printed.npz", target = "handwritten.npz" }]
shots = [1, 2]
seeds = 2
methods = ["wa", { name = "tuned", method = "ft-full", settings.steps = 3 }]
source = { size = 16, settings = { steps = 10, batch = 16 } }
"""
BENCH = "bench suite.toml --device cpu --json --workers 1 --out"


@pytest.fixture
def suite(files):
    Path("suite.toml").write_text(SUITE)


def accuracies(folder):
    return {(*each.plan.cell, each.plan.seed): each.accuracy for each in read_records(folder)}


def test_a_sweep_does_only_what_is_missing(cli, suite):
    assert cli(f"{BENCH} out --shots 1").json == {"ran": 4, "reused": 0, "failed": 0}
    assert cli(f"{BENCH} out").json == {"ran": 4, "reused": 4, "failed": 0}
    starts = {
        (each.plan.seed, each.plan.shots, tuple(each.drawn), each.accuracy_before)
        for each in read_records("out")
    }
    assert len(starts) == 4, "methods in a cell share their source model and shots"


def test_changed_settings_or_data_never_reuse_a_record(cli, suite, printed):
    cli(f"{BENCH} out")
    first = accuracies("out")
    assert cli(f"{BENCH} out --seeds 1", steps=5).json == {"ran": 2, "reused": 2, "failed": 0}
    assert [cell["seeds"] for cell in cli("report out --json").json] == [2, 2, 1, 1]
    assert cli(f"{BENCH} out").json["ran"] == 0
    assert accuracies("out") == first
    Path("handwritten.npz").write_bytes(Path("printed.npz").read_bytes())
    assert cli(f"{BENCH} out --seeds 1").json["reused"] == 0


def test_a_copy_of_the_target_is_scored_without_the_shots(cli, suite, handwritten, write_folder):
    write_folder(Path("folder"), handwritten)
    Path("copy.npz").write_bytes(npz_bytes(load_images("folder").decoded(Shape(16, 1))))
    for out, test in [("alone", ""), ("copied", ', test = "copy.npz"')]:
        Path("suite.toml").write_text(SUITE.replace('"handwritten.npz"', f'"folder"{test}'))
        cli(f"{BENCH} {out} --seeds 1")
    assert accuracies("copied") == accuracies("alone")


def test_methods_from_other_source_models_are_reported_apart(cli, suite):
    cli(f"{BENCH} out --seeds 1")
    again = cli(f"{BENCH} out --seeds 1 --methods tuned --set source.steps=1")
    assert "2 records of other settings or data moved" in again.err
    cells = cli("report out --baseline wa --json").json
    tasks = {each["method"]: each["task"] for each in cells}
    assert tasks == {"tuned": "print-hand (source.steps=1)", "wa": "print-hand (source.steps=10)"}
    assert {each["difference"] for each in cells} == {None}
    assert "Mean of all" not in cli("report out").out


def test_held_out_scores_stay_out_of_the_mean(cli, suite):
    cli(f"{BENCH} out --seeds 1")
    cli(f"{BENCH} out --seeds 1 --held-out")
    titles = [line.strip() for line in cli("report out").out.splitlines() if "Mean of" in line]
    assert titles == ["Mean of all 2 cells (%)", "Mean of all 2 cells (held out) (%)"]


def test_a_refused_sweep_leaves_the_records_in_place(cli, suite):
    cli(f"{BENCH} out --seeds 1")
    before = accuracies("out")
    assert "fewer than 999" in cli(f"{BENCH} out --shots 1,999", status=2, steps=4).err
    assert accuracies("out") == before


@pytest.mark.parametrize("role", ["test", "unlabeled"])
def test_a_broken_image_is_named_before_any_training(cli, suite, role):
    Path("shots/0/broken.png").write_text("no image")
    Path("suite.toml").write_text(SUITE.replace('en.npz"', f'en.npz", {role} = "shots"'))
    assert "broken.png" in cli(f"{BENCH} out", status=2).err
    assert not Path("out/sources").exists()


def test_a_suites_paths_do_not_depend_on_the_working_folder(files, monkeypatch):
    monkeypatch.setenv("HOME", str(files / "home"))
    Path("suite.toml").write_text(
        SUITE.replace("printed.npz", "./usps").replace("handw", "~/handw")
    )
    (task,) = load_suite("suite.toml").tasks
    assert [task.source, task.target] == [str(files / "usps"), str(files / "home/handwritten.npz")]


class Mode(Enum):
    SOFT = "soft"


@dataclass(frozen=True)
class RichSettings:
    notes: Path = Path("notes.txt")
    mode: Mode = Mode.SOFT
    betas: tuple[float, float] | None = None
    layers: tuple[str, ...] | str = ("head",)
    names: tuple[str, ...] = ()


def test_own_settings_may_be_paths_enumerations_and_tuples(cli, suite, monkeypatch):
    seen = []
    own = Method(RichSettings(), lambda problem, settings: seen.append(settings) or problem.source)
    monkeypatch.setitem(METHODS, "own", own)
    assert cli("methods own --json").json["mode"] == "soft"
    cli(f"{BENCH} out --seeds 1 --shots 1 --methods own", betas="0.5,0.6")
    run = "run printed.npz handwritten.npz --shots 1 --method own --set source.steps=1"
    cli(run, betas="[0.5, 0.6]")
    assert seen == [RichSettings(betas=(0.5, 0.6))] * 2
    worded = override(RichSettings(), {"layers": "all", "names": '["a b", "c"]'})
    assert (worded.layers, worded.names) == ("all", ("a b", "c"))


def test_a_method_that_cannot_be_imported_is_named(cli, monkeypatch):
    offers = EntryPoints([EntryPoint("gone", "no_such_package:METHOD", "degnet.methods")])
    monkeypatch.setattr("degnet.methods.registry.entry_points", lambda group: offers)
    assert "no_such_package" in cli("methods gone", status=2).err


def test_a_failing_run_stops_no_other(cli, suite):
    result = cli(f"{BENCH} out", status=1, rate=1e30)
    assert result.json == {"ran": 4, "reused": 0, "failed": 4}
    assert "print-hand, 1 shots, tuned, seed 100" in result.err


def test_every_method_runs_in_a_sweep(cli, suite, brief):
    settings = brief("degnet") | brief("degnet-plus")
    result = cli(f"{BENCH} out --seeds 1 --shots 1 --methods {','.join(METHODS)}", **settings)
    assert result.json["ran"] == len(METHODS)


def wait_for_a_record(folder):
    deadline = time.monotonic() + 120
    while not list(Path(folder).glob("records/*.json")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_killed_sweep_finishes_to_the_same_table(cli, suite):
    cli(f"{BENCH} whole", steps=20)
    command = f"-m degnet_cli {BENCH} out --workers 2 --set steps=20".split()
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE) as sweep:
        wait_for_a_record("out")
        sweep.kill()
        # The pipe closes only once the workers have gone too.
        sweep.communicate(timeout=60)
    kept = len(read_records("out"))
    assert cli(f"{BENCH} out --together 2", steps=20).json["ran"] == 8 - kept > 0
    assert accuracies("out") == accuracies("whole")


class DiesOnArrival:
    def __reduce__(self):
        return os._exit, (1,)


def test_a_dying_worker_costs_only_its_own_run():
    with open_pool("cpu", 2, None) as pool:
        results = dict(pool([DiesOnArrival(), str]))
    assert "process died" in str(results[0])
    assert results[1] == "cpu"


def break_the_gpu(device):
    """As after an illegal memory access, every later CUDA call of this process fails."""
    torch.cuda.is_initialized = lambda: True
    torch.cuda.synchronize = lambda device: 1 / 0
    return os.getpid()


def test_a_worker_with_a_broken_gpu_is_replaced():
    with open_pool("cpu", 2, None) as pool:
        processes = list(dict(pool([break_the_gpu] * 3)).values())
    assert [type(each) for each in set(processes)] == [int] * 3


def test_ray_finishes_to_the_same_table_after_losing_a_worker(cli, suite, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps it on loopback
    monkeypatch.setenv("RAY_worker_niceness", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")  # or it would leave a token in the home folder
    pytest.importorskip("ray")
    # That process asks cloud metadata addresses where it runs, even with reporting off.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    import psutil
    from ray.cluster_utils import Cluster

    cli(f"{BENCH} whole", steps=20)
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=node)
    killed = []

    def kill_a_worker():
        wait_for_a_record("out")
        while not killed:
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if "ray::_attempt" in " ".join(child.cmdline()):
                        child.kill()
                        killed.append(child)

    threading.Thread(target=kill_a_worker, daemon=True).start()
    try:
        assert cluster.address.startswith("127.0.0.1:")
        assert cli(f"{BENCH} out --ray {cluster.address}", steps=20).json["ran"] == 8
    finally:
        cluster.shutdown()
    assert killed
    assert accuracies("out") == accuracies("whole")


@pytest.mark.parametrize("name", [path.stem for path in sorted(BUILT_IN.glob("*.toml"))])
def test_built_in_suites_name_real_methods(name):
    suite = load_suite(name)
    assert all(METHODS[entry.method].but(**entry.settings) for entry in suite.methods)
    assert (suite.source.settings.get("augment") is False) == (name != "objects")


def test_report_by_hand(cli, files):
    scores = {"degnet": [0.80, 0.84, 0.88], "=a_&b": [0.79, 0.82, 0.85]}
    for method, values in scores.items():
        for seed, accuracy in enumerate(values):
            plan = Plan("mnist-usps", 1, method, seed, "degnet", {}, {}, {})
            write_record(files, Record(plan, [], 0.7, accuracy, 1.0, {}, ""))
    ours, theirs = cli("report . --baseline =a_&b --json").json
    assert (ours["mean"], ours["std"], ours["seeds"]) == pytest.approx((0.84, 0.04, 3))
    assert (ours["published"], theirs["published"]) == (0.831, None)
    assert (ours["difference"], ours["margin"]) == pytest.approx((0.02, 0.02484), abs=1e-5)
    assert "| degnet | **84.0±4.0** | 3 |" in Path("report/results.md").read_text()
    assert r"=a\_\&b & 82.0$\pm$3.0 & 3 \\" in Path("report/results.tex").read_text()
    assert ",'=a_&b," in Path("report/results.csv").read_text()
    assert "83.1" in cli("report .").out
    Path("report/results.tex").write_text("my edits")
    assert "--force" in cli("report .", status=2).err


def test_report_rows_follow_the_papers_and_count_upwards(cli, files):
    methods = [
        *["wa", "ft", "ft-full", "shot", "dkdhtl", "s-fada", "t-fada", "st-fada"],
        *["tohan", "tohan-generated-5", "tohan-generated-20", "tohan-augmented", "degnet"],
        *["degnet-plus", "beta-0.05", "beta-0.1", "beta-2", "beta-10"],
    ]
    for method in methods:
        plan = Plan("mnist-usps", 1, method, 0, "degnet", {}, {}, {})
        write_record(files, Record(plan, [], 0.7, 0.8, 1.0, {}, ""))
    assert [row["method"] for row in cli("report . --json").json] == methods


def test_log_influence_of_an_ising_model_is_its_coupling(cli, files):
    couplings = [[0.7, 0.1, -0.3], [0, -2, 0.05], [0, 0, 0]]
    influences = dependence.log_influences(dependence.ising(torch.tensor(couplings)))
    assert influences.flatten().tolist() == pytest.approx([0, 0.1, 0.3, 0.1, 0, 0.05, 0.3, 0.05, 0])
    for table, flag, expected in [
        (couplings, "--ising", 0.4),
        ([[0.02, 0.08], [0.18, 0.72]], "", 0),
        ([[9, 1], [1, 9]], "", 1.0986),
    ]:
        Path("table.json").write_text(json.dumps(table))
        result = cli(f"analyze log-coefficient table.json --json {flag}").json
        assert result["log_coefficient"] == pytest.approx(expected, abs=1e-4)
        assert result["theorem_1_holds"] == (expected < 0.5)


def test_analyses(cli, files, brief):
    def analyze(name, options):
        return cli(f"analyze {name} source.safetensors {options} --json", **brief("tohan")).json

    diversity = analyze("diversity", "handwritten.npz --methods tohan")
    assert diversity["target"]["agreement"] > diversity["tohan"]["agreement"]
    assert 1 < diversity["tohan"]["effective_rank"] <= 7, "eight images span seven directions"
    few = analyze("diversity", "shots --shots 3 --methods tohan")
    assert few["tohan"]["effective_rank"] <= 2, "it is measured on three, like the target"
    gaps = analyze("copying", "handwritten.npz --methods tohan,degnet --out a.png")["gaps"]
    assert list(gaps) == ["tohan", "degnet"]
    curves = analyze("volume", "printed.npz handwritten.npz --amounts 1,4 --out b.png")["accuracy"]
    assert [list(curves), list(curves["source"])] == [["source", "target", "generated"], ["1", "4"]]
    analyze("samples", "handwritten.npz --methods tohan --out c.png")
    analyze("tsne", "handwritten.npz --methods wa,tohan --test printed.npz --out d.png")
    assert len(list(files.glob("?.png"))) == 4
