"""The `gpuclust` command. Each subcommand imports the library only when it runs, so help is instant."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

import gpuclust
from gpuclust.cli import assign, cluster, dedup, demo, doctor, score, sweep


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours. Searching the libraries' objects for cycles is a fifth of a short run
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    parser = argparse.ArgumentParser(prog="gpuclust", description="Exact, fast clustering on NVIDIA GPUs and the CPU.")
    parser.add_argument("--version", action="version", version=f"gpuclust {gpuclust.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (cluster, assign, dedup, sweep, score, demo, doctor):
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
        subparser.set_defaults(run=command.run)
    args = parser.parse_args(argv)

    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text may be beyond the terminal's encoding
        sys.stdout.reconfigure(errors="replace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"gpuclust: warning: {message}", file=sys.stderr)
        try:
            return args.run(args)
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except (ValueError, OSError, MemoryError, gpuclust.DeviceError) as error:
            print(f"gpuclust: error: {' '.join(str(error).split())}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("gpuclust: interrupted", file=sys.stderr)
            return 130
