"""Finding the rows of a chunk that repeat an earlier one, so that each is searched for once."""

from __future__ import annotations

from numba import int32, int64, uint32, uint64

from somatlas.jit import Array, array, compiled

_PROBED_ROWS = 256
_MIXER = uint64(0x9E3779B97F4A7C15)


@compiled()
def _same(words: Array, a: int, b: int) -> bool:
    differing = uint32(0)
    for j in range(words.shape[1]):
        differing |= words[a, j] ^ words[b, j]
    return bool(differing == 0)


@compiled(entry=True)
def find_repeats(words: Array, table: Array, places: Array, distinct: Array) -> int:
    """List the `distinct` rows, bit by bit, and write each row's place among them; count them.

    The `table` is zeros, with a power of 2 of them. The search gives up, and returns -1, once a
    quarter of it is taken or most rows so far are distinct.
    """
    count, last = 0, len(table) - 1
    for i in range(len(words)):
        key = uint64(0)
        for j in range(words.shape[1]):
            key = (key << uint64(7)) + (key >> uint64(41)) + key + uint64(words[i, j])
        place = int64(((key ^ (key >> uint64(29))) * _MIXER) >> uint64(40)) & last
        while table[place] and not _same(words, i, distinct[table[place] - 1]):
            place = (place + 1) & last
        if not table[place]:
            table[place], distinct[count] = count + 1, i
            count += 1
            if 4 * count > last or (i >= _PROBED_ROWS and 8 * count > 7 * i):
                return -1
        places[i] = table[place] - 1
    return count


_INDICES = array(int64, 1, writable=True)
SIGNATURES = {find_repeats: (array(uint32, 2), array(int32, 1, writable=True), _INDICES, _INDICES)}
