"""The error that users see without a traceback."""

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
