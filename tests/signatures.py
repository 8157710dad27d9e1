"""The signatures of the library's `#[pg_extern]` functions, from the section in which pgrx records them."""

import io
import re
import struct
from dataclasses import dataclass
from pathlib import Path

# Tags in pgrx_sql_entity_graph::section.
FUNCTION, OK, NAMED, ARRAY, NOT_IN_SQL, NOTHING, ONE_TYPE = 3, 1, 1, 2, 5, 1, 2


@dataclass
class RustType:
    source: str
    sql: str | None  # None if it has no counterpart among the SQL arguments


@dataclass
class Signature:
    arguments: list[tuple[str, RustType]]
    result: RustType


class Entry(io.BytesIO):
    def number(self, size=1):
        return int.from_bytes(self.read(size), "little")

    def text(self):
        return self.read(self.number(4)).decode()

    def optional_text(self):
        return self.text() if self.number() else None

    def mapping(self):
        kind = self.number()
        assert kind in (NAMED, ARRAY, NOT_IN_SQL), kind
        return self.text() if kind == NAMED else f"{self.mapping()}[]" if kind == ARRAY else None

    def rust_type(self):
        source, _path, _composite, _variadic = self.text(), self.text(), self.optional_text(), self.number()
        _default, _optional, _ident, _origin = self.optional_text(), self.number(), self.optional_text(), self.number()
        # Only () cannot be an argument, and the reason follows.
        _as_argument = self.mapping() if self.number() == OK else (self.number(), self.text())
        assert (self.number(), self.number()) == (OK, 1), source
        return RustType(re.sub(r"\s", "", source), self.mapping())

    def function(self):
        _sql_name, name, _module, _path = (self.text() for _ in range(4))
        arguments = [(self.text(), self.rust_type()) for _ in range(self.number(4))]
        kind = self.number()
        assert kind in (NOTHING, ONE_TYPE), name
        return f"{name}_wrapper", Signature(arguments, self.rust_type() if kind == ONE_TYPE else RustType("()", "void"))


def section(elf: bytes, wanted: bytes) -> bytes:
    (table,), (size, count, names) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HHH", elf, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", elf, table + size * n) for n in range(count)]
    (found,) = (elf[at : at + size] for name, at, size in headers if elf.startswith(wanted, headers[names][1] + name))
    return found


def signatures(library: Path) -> dict[str, Signature]:
    """By the symbol that SQL names."""
    entries, found = Entry(section(library.read_bytes(), b".pgrxsc\0")), []
    while size := entries.number(4):
        entry = Entry(entries.read(size))
        if entry.number() == FUNCTION:
            found.append(entry.function())
    return dict(found)
