"""What a GPU model's `run` asks of the runtime.

It calls the function in the word `SERVER` of its table of scratch, with some int64 words and their number. The first
word is the kind of request. The runtime sets that to `DONE`, or else the run stops, and puts any answer in the second.
"""

import enum

SERVER = 0

Words = tuple[int, ...]


class Request(enum.IntEnum):
    """The kinds of request, with the words that follow. Saved models hold these numbers."""

    DONE = 0
    LAUNCH = 1  # layer, operations, bytes, and for each argument a size, or an address and a shape
    COPY = 2  # the fields of `driver.Rows`
    READ = 3  # address, bytes -> the integer there
    CLEAR = 4  # address, bytes
    RESERVE = 5  # whether the region is state, its position, bytes or -1 to free it, bytes to keep -> whether it could
    OVERWRITE = 6  # buffer, journal, positions, rows, their number, the bytes of one
    ROLL_BACK = 7  # buffer, journal
