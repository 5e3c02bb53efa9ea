"""Walk protobuf's wire format. Its library can only parse a whole file into memory."""

import mmap
from collections.abc import Iterator

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
# The most bytes that a tag or a length may take, and that any other number may.
_LONGEST_32, _LONGEST_64 = 5, 10


class NotProtobuf(Exception):
    pass


def fields(data: mmap.mmap, message: range) -> Iterator[tuple[int, int | range, int]]:
    """Each field's number, its integer or the place of its bytes, and where its tag starts."""
    position = message.start
    while position < message.stop:
        start = position
        tag, position = _varint(data, position, message.stop, _LONGEST_32)
        number, wire_type = divmod(tag, 8)
        if not 0 < number < 2**29:
            raise NotProtobuf
        if wire_type in _FIXED_SIZES:
            position += _FIXED_SIZES[wire_type]
            if position > message.stop:
                raise NotProtobuf
            continue
        longest = _LONGEST_64 if wire_type == _VARINT else _LONGEST_32
        value, position = _varint(data, position, message.stop, longest)
        if wire_type == _VARINT:
            yield number, value, start
        elif wire_type == _DELIMITED and position + value <= message.stop:
            yield number, range(position, position + value), start
            position += value
        else:
            raise NotProtobuf


def _varint(data: mmap.mmap, start: int, stop: int, longest: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for position in range(start, min(start + longest, stop)):
        byte = data[position]
        value |= (byte & 0x7F) << 7 * (position - start)
        if byte < 0x80:
            return value, position + 1
    raise NotProtobuf
