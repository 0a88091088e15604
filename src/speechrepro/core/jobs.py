"""What surrounds every job: its log, its threads and its errors."""

import errno
import gc
import io
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TextIO

from threadpoolctl import threadpool_limits

from speechrepro.core.environment import environment_line
from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike


class _Log(io.TextIOBase):
    """Writes everything to the log, and progress lines to the terminal as well."""

    encoding = "utf-8"

    def __init__(self, file: TextIO, terminal: TextIO) -> None:
        self.file, self.terminal = file, terminal

    def write(self, text: str) -> int:
        if text.startswith("\r") and text.strip():
            text = text.strip() + "\n"
            self.terminal.write(text)
        return self.file.write(text)


def limit_threads(threads: int) -> None:
    """Hold the libraries already loaded, and those loaded later, to the job's threads."""
    for name in ("OMP", "MKL", "OPENBLAS", "RAYON"):
        os.environ[f"{name}_NUM_THREADS"] = str(threads)
    threadpool_limits(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_cpu_count(threads)


@contextmanager
def job(log: PathLike, threads: int) -> Iterator[None]:
    """Run a rule's work. A failure ends with one message on the terminal; its traceback goes to the log."""
    limit_threads(threads)
    with Path(log).open("w", encoding="utf-8", buffering=1) as file:
        stream = _Log(file, sys.stderr)
        try:
            with redirect_stdout(stream), redirect_stderr(stream):
                yield
        except InputError as error:
            print(error, file=file)
            sys.exit(f"Error: {error}")
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                sys.exit(f"Error: the disk is full ({error}). Free some space and run again: finished work is kept.")
            traceback.print_exc(file=file)
            sys.exit(f"Error: {type(error).__name__}: {error}\nThe traceback is in {log}")
        print(environment_line(), file=file)
    gc.freeze()  # spares the collector a walk over torch's objects at exit
