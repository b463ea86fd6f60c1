"""`bench` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from degnet.text import printable
from degnet_cli import options as opt
from degnet_cli.display import progress_bars, remark, say, show_json, show_table


def bench(
    suite: Annotated[
        str,
        Argument(
            help="A TOML file, or digits, objects, ablation, augmentation, generated-data "
            "or plus-ablation."
        ),
    ],
    out: opt.OutFolder,
    tasks: Annotated[str | None, Option(help="Such as mnist-usps,svhn-mnist.")] = None,
    shots: Annotated[str | None, Option(help="Such as 1,7.")] = None,
    methods: Annotated[str | None, Option(help="Such as tohan,degnet.")] = None,
    seeds: Annotated[
        int | None, Option(min=1, metavar="N", help="How many seeds; by default 5.")
    ] = None,
    first_seed: Annotated[int | None, Option(help="By default 100; tune on 0 to 2.")] = None,
    held_out: Annotated[
        bool, Option("--held-out", help="Score on undrawn training images, for tuning.")
    ] = False,
    arch: opt.Arch = None,
    size: opt.Size = None,
    effort: opt.EffortLevel = None,
    workers: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Processes; by default one for each GPU, or else core."),
    ] = None,
    together: opt.Together = 1,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Ray cluster.")] = None,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    config: opt.Config = None,
    json: opt.Json = False,
) -> None:
    """Run a sweep. Running it again does only what is missing."""
    from degnet.experiments import suite as suites
    from degnet.experiments import sweep

    plan = suites.load_suite(suite).narrowed(
        opt.comma_separated(tasks),
        opt.comma_separated(methods),
        shots=opt.numbers(shots, "--shots"),
        seeds=seeds,
        first_seed=first_seed,
        held_out=held_out or None,
    )
    plan = plan.with_source(arch, size).with_settings(opt.gather_settings(config, set_, effort))
    with progress_bars():
        tally = sweep.bench(plan, out, device=device, workers=workers, together=together, ray=ray)
    if tally.superseded:
        remark(
            f"{tally.superseded} records of other settings or data moved to {out / 'superseded'}. "
            "The command that made them brings them back."
        )
    for failure in tally.failures:
        remark(failure, "Failed", "red")
    counts = {"ran": tally.ran, "reused": tally.reused, "failed": len(tally.failures)}
    if json:
        show_json(counts)
    else:
        show_table(list(counts), [list(counts.values())], left=0)
        say(f"See the tables with: degnet report {out}")
    if tally.failures:
        raise Exit(1)


def report(
    folder: Annotated[Path, Argument(help="The --out of `degnet bench`.")],
    baseline: Annotated[str | None, Option(help="Show paired differences from it.")] = None,
    out: Annotated[Path | None, Option(help="Where to write; by default FOLDER/report.")] = None,
    force: Annotated[bool, Option("--force", help="Overwrite report files you edited.")] = False,
    json: opt.Json = False,
) -> None:
    """Show a sweep's tables; write them as Markdown, LaTeX, CSV and JSON, with a plot."""
    from rich.text import Text

    from degnet.experiments.records import read_records
    from degnet.experiments.report import write_report
    from degnet.experiments.summary import summarise
    from degnet.experiments.tables import tabulate

    summaries = summarise(read_records(folder), baseline)
    tables = tabulate(summaries, baseline)
    out = out or folder / "report"
    write_report(summaries, tables, out, force)
    if json:
        return show_json(summaries)
    for table in tables:
        rows = [
            [
                Text(" " * aside + printable(name), "dim" * aside),
                *(Text(text, "bold" if best else "dim" * aside) for text, best in entries),
            ]
            for name, entries, aside in table.rows
        ]
        show_table(table.headings, rows, table.title)
    say(f"Wrote {out}.")
