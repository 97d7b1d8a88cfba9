"""Machine code's view of the records in `abi`."""

import ctypes

from kassay.engine.abi import Event, Launch, Region, Worker, untagged
from kassay.engine.codegen.emit import I8, I64, PTR, Vec


class Record:
    """`record["name"]` reads a field."""

    def __init__(self, address: Vec, layout: type[ctypes.Structure]) -> None:
        self.address, self.layout = address, layout

    def field(self, name: str) -> Vec:
        return self.address.at(getattr(self.layout, name).offset)

    def __getitem__(self, name: str) -> Vec:
        return self.field(name).load(I64)

    def pointer(self, name: str) -> Vec:
        return self.field(name).load(PTR)


class Thread:
    """What a function can reach from the worker that runs it."""

    def __init__(self, address: Vec) -> None:
        self.code = address.code
        self.worker = Record(address, Worker)
        self.launch = Record(self.worker.pointer("launch"), Launch)

    def region(self, number: Vec) -> Record:
        number = number.below(self.launch["region_count"]).select(number, 0)
        return Record(self.launch.pointer("regions").at(number * ctypes.sizeof(Region)), Region)

    def resolve(self, pointer: Vec) -> tuple[Record, Vec]:
        """The region that a kernel's pointer belongs to, and its byte offset."""
        number, offset = untagged(pointer)
        return self.region(number), offset

    def site_flags(self, site: Vec | int) -> Vec:
        return self.launch.pointer("sites").at(site)

    def site_has(self, site: Vec | int, flag: int) -> Vec:
        return (self.site_flags(site).load(I8) & flag).ne(0)

    def tell(self, event: Event, site: Vec | int, *details: Vec | int) -> Vec:
        words = [self.code.index(detail).view(I64) for detail in (*details, 0, 0, 0, 0)[:4]]
        return self.code.call(self.launch["host"], I64, self.worker.address.view(I64), int(event), site, *words)

    def check(self, status: Vec) -> None:
        self.code.finish_if(status.ne(0), 1)
