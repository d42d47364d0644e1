"""Write a run, a plan or a fabric for other tools."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

from testbed.analysis.summary import open_summed_up
from testbed.base import outputs, units
from testbed.base.errors import InputError
from testbed.base.options import parse_flag
from testbed.cli import arguments
from testbed.experiment.prepare import load_topology, make_plan
from testbed.plan import fio
from testbed.report import comparison, pages
from testbed.report.groups import groups_in
from testbed.report.render import perfetto
from testbed.runfolder import files
from testbed.sweep import folder as sweep_folder
from testbed.topology import simai
from testbed.workload.gpus import GPUS
from testbed.workload.traces import chakra_export


def configure(parser: argparse.ArgumentParser) -> None:
    """Add a subcommand for each format."""
    formats = parser.add_subparsers(title="formats", dest="kind", metavar="FORMAT", required=True)

    def add(
        name: str, export: Callable[[argparse.Namespace], str], out: str, of_run: bool
    ) -> argparse.ArgumentParser:
        command = formats.add_parser(
            name, help=export.__doc__, description=export.__doc__, allow_abbrev=False
        )
        command.set_defaults(export=export)
        command.add_argument("--out", type=lambda text: Path(text).expanduser(), metavar="PATH", help=out)
        if of_run:
            command.add_argument("folder", type=Path, metavar="RUN", help="a run folder")
        else:
            arguments.add_settings(command)
        return command

    add("perfetto", _perfetto, "a file (default: RUN/trace.json)", of_run=True)
    figures = add("figures", _figures, "a folder (default: RUN/figures)", of_run=True)
    figures.add_argument("--format", type=str.lower, choices=("pdf", "svg", "png"), default="pdf")
    add("chakra", _chakra, "a folder (default: chakra)", of_run=False)
    add("simai", _simai, "a file (default: simai-topology.txt)", of_run=False)
    fio = add("fio", _fio, "a file (default: rankN.fio)", of_run=False)
    fio.add_argument("--rank", default="0", metavar="N", help="whose I/O to replay (default: 0)")


def run(args: argparse.Namespace) -> int:
    """Export, and say where to."""
    print(args.export(args))
    return 0


def _perfetto(args: argparse.Namespace) -> str:
    """a run's time line and ports, for ui.perfetto.dev"""
    finished = open_summed_up(args.folder)
    path = args.out or finished.folder / "trace.json"
    with outputs.replacing(path):
        perfetto.write(finished.at_true_size, path)
    return f"Wrote {path}. Open it at ui.perfetto.dev."


def _figures(args: argparse.Namespace) -> str:
    """the charts of a run, a sweep or a folder of runs, as files for papers"""
    from testbed.report.render import printed  # Matplotlib takes 0.4 s to import

    source = args.folder.expanduser()
    if sweep_folder.is_summed_up(source):
        charts = sweep_folder.Results(source).charts()
    elif (source / files.SUMMARY).exists():
        charts = pages.of_run(open_summed_up(source)).charts
    else:
        charts = comparison.page(groups_in([source]), "").charts
    folder = args.out or source / "figures"
    paths = printed.save(charts, folder, args.format)
    return f"Wrote {len(paths)} figures to {folder}."


def _chakra(args: argparse.Namespace) -> str:
    """a workload, as Chakra execution traces"""
    folder = args.out or Path("chakra")
    # Traces of an earlier, larger job would be read back as ranks of this one.
    if any(folder.glob("*.et")):
        raise InputError("holds traces already. Choose another --out.", folder)
    if (workload := make_plan(arguments.settings_from(args)).workload).offer:
        raise InputError("flows have no ranks, and a Chakra trace is of ranks. Choose another --model.")
    paths = chakra_export.write(workload, folder)
    return f"Wrote {len(paths)} files to {folder}."


def _simai(args: argparse.Namespace) -> str:
    """a fabric, as a SimAI topology"""
    settings, path = arguments.settings_from(args), args.out or Path("simai-topology.txt")
    fabric, gpu = load_topology(settings), GPUS[settings.workload.gpu]
    path.parent.mkdir(parents=True, exist_ok=True)
    with outputs.replacing(path):
        simai.write(fabric, path, gpu.name, gpu.scale_up_bps)
    return f"Wrote {path}."


def _fio(args: argparse.Namespace) -> str:
    """one rank's storage I/O, as a job for fio"""
    planned = make_plan(arguments.settings_from(args))
    rank = parse_flag("--rank", args.rank, units.integer(0, planned.tenants[0].workload.ranks - 1))
    path = args.out or Path(f"rank{rank}.fio")
    with outputs.replacing(path):
        files.write_text(path, fio.job(planned, rank))
    return f"Wrote {path}. Run it with fio in a folder on the drive to test."
