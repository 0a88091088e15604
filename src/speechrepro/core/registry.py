"""Named choices, such as voices and composers, whose code is imported only when it is chosen."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from speechrepro.core.errors import InputError


@dataclass(frozen=True)
class Code:
    """A function or class, as `module:attribute`, and the `name` under which its fingerprint is committed."""

    name: str
    target: str

    def load(self) -> Any:
        return resolve_name(self.target)


class Registry[Entry](Mapping[str, Entry]):
    """Each entry is a `module:attribute` string, or an object that has one as its `target`.

    Fingerprints do not look inside a registry, so a new line redoes nothing. A job lists the entries that it
    computes with in `uses`. The rest of an entry is for planning, and must not decide a value.
    """

    def __init__(self, what: str, entries: Mapping[str, Entry]) -> None:
        self.what, self._entries = what, dict(entries)

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def code(self, name: str) -> Code:
        if name not in self:
            raise InputError(f"the {self.what} `{name}` is not one of {', '.join(self)}")
        return Code(f"{self.what} {name}", str(getattr(self[name], "target", self[name])))

    def load(self, name: str) -> Any:
        return self.code(name).load()
