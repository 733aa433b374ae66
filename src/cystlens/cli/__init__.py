"""Thin commands over the workflows of the same names."""

import sys

_READING_IMAGES = ("check", "demo", "diagnose", "embed", "evaluate", "inspect", "recalibrate", "train")


def main() -> None:
    if sys.argv[1:2] and sys.argv[1] in _READING_IMAGES and not {"-h", "--help"} & set(sys.argv):
        from cystlens.crashes import supervised

        sys.exit(supervised(run))
    run()


def run() -> None:
    from cystlens.cli.commands import commands

    for stream in (sys.stdout, sys.stderr):
        # A console that lacks a character must not end the run.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    commands(prog_name="cystlens")
