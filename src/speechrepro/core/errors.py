"""The error that users see without a traceback, and the list that gathers its problems."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

MOST_PROBLEMS_SHOWN = 200
CAUSE_HEADING = "The job failed:"  # in its log


class InputError(Exception):
    """Something that the user must fix. Each problem is one line that names its file, row and cause."""

    @property
    def problems(self) -> tuple[str, ...]:
        return self.args

    def __str__(self) -> str:
        lines = list(self.problems[:MOST_PROBLEMS_SHOWN])
        if len(self.problems) > len(lines):
            lines.append(f"... and {len(self.problems) - len(lines):,} more problems")
        return "\n".join(lines)


class DamagedFile(InputError, ValueError):
    """One of the workflow's own files. Code that can do without it catches the ValueError."""


@contextmanager
def naming_disk_faults() -> Iterator[None]:
    """A full disk or a closed folder is for the user to mend, and no fault of the program's."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = f"the disk is full ({error}). Free some space and run again: finished work is kept."
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            cause = f"{error.filename}: {error.strerror}. Change its folder's permissions, or use another folder."
        elif error.errno in (errno.ENOTDIR, errno.EISDIR):
            cause = f"{error.filename}: {error.strerror}. Check the paths in the config."
        else:
            raise
        raise InputError(cause) from error


class Problems(list[str]):
    """Gathers what is wrong, so that the user hears of all of it at once."""

    @contextmanager
    def gather(self) -> Iterator[None]:
        """Keep the problems of an InputError in the block, and carry on after the block."""
        try:
            yield
        except InputError as error:
            self.extend(error.problems)

    def check(self) -> None:
        if self:
            raise InputError(*dict.fromkeys(self))
