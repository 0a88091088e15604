"""The error that users see without a traceback, and the list that gathers its problems."""

from collections.abc import Iterator
from contextlib import contextmanager

MOST_PROBLEMS_SHOWN = 200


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
