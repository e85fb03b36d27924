"""`distance`, rewritten by optimize(threads=False)."""

import numpy as np

from ast_tools.backend import compiler
from ast_tools.runtime.guards import warning_flag
from ast_tools.runtime.scalars import assume
from ast_tools.runtime.vectors import apply, are_small, lanes, load, shifted, small, store, where

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def distance(a, b):
    warned = warning_flag()
    # line 98: above = np.arange(len(b) + 1).astype(np.int32)
    above = np.empty(len(b) + 1, np.int32)
    for i2 in range(len(b) + 1):
        above[i2] = i2
    row = np.empty_like(above)
    if 13 * (len(a) * len(b)) < 131072:
        for i in range(len(a)):
            row[0] = i + 1
            for j in range(len(b)):
                row[j + 1] = min(above[j] + (a[i] != b[j]), above[j + 1] + 1, row[j] + 1)
            above, row = row, above
    elif len(b) >= len(above) or (len(a) <= 1 or len(b) <= 0):
        for i in range(len(a)):
            row[0] = i + 1
            for j in range(len(b)):
                row[j + 1] = min(above[j] + (a[i] != b[j]), above[j + 1] + 1, row[j] + 1)
            above, row = row, above
    else:
        row_line = above.copy()
        row_corner_rows = np.empty(min(len(a), 8192), np.int32)
        row_last_rows = np.empty(min(len(a), 8192), np.int32)
        for i_band in range(0, len(a) - 2, 8192):
            for i in range(i_band, min(i_band + 8192, len(a) - 2)):
                assume(i - i_band >= 0)
                row[0] = i + 1
                row_last = row[0] if len(row) > 0 else np.int32(0)
                row_corner = above[0] if len(above) > 0 else np.int32(0)
                row_corner_rows[i - i_band] = row_corner
                row_last_rows[i - i_band] = row_last
                above, row = row, above
            i_split = (
                i_band + max(min(i_band + 8192, len(a) - 2) - i_band, 0) // 32 * 32
                if len(b) >= 64
                else i_band
            )
            for i_first in range(i_band, i_split, 32):
                i = lanes(i_first, 32)
                row_corner = load(row_corner_rows, i - i_band)
                row_last = load(row_last_rows, i - i_band)
                for j_front in range(len(b) + 31):
                    j = j_front - (i - i_first)
                    row_above = shifted(row_last, row_line[min(j_front, len(b) - 1) + 1])
                    narrow = are_small(row_above, row_corner, row_last)
                    if 31 <= j_front < len(b) and narrow:
                        row_above = small(row_above, 32)
                        row_corner = small(row_corner, 32)
                        row_last = small(row_last, 32)
                        row_last = apply(
                            np.int32,
                            apply(
                                min,
                                row_corner + (load(a, i) != load(b, j)),
                                row_above + 1,
                                row_last + 1,
                            ),
                        )
                        store(row_line, j + 1, row_last)
                        row_corner = row_above
                    else:
                        mask = (0 <= j) & (j < len(b))
                        row_last = where(
                            mask,
                            apply(
                                np.int32,
                                apply(
                                    min,
                                    row_corner + (load(a, i, mask) != load(b, j, mask)),
                                    row_above + 1,
                                    row_last + 1,
                                ),
                            ),
                            row_last,
                        )
                        store(row_line, j + 1, row_last, mask)
                        row_corner = where(mask, row_above, row_corner)
                store(row_corner_rows, i - i_band, row_corner)
                store(row_last_rows, i - i_band, row_last)
            for i in range(i_split, min(i_band + 8192, len(a) - 2)):
                row_corner = row_corner_rows[i - i_band]
                row_last = row_last_rows[i - i_band]
                for j in range(len(b)):
                    row_above = row_line[j + 1]
                    row_last = np.int32(
                        min(row_corner + (a[i] != b[j]), row_above + 1, row_last + 1)
                    )
                    row_line[j + 1] = row_last
                    row_corner = row_above
                row_corner_rows[i - i_band] = row_corner
                row_last_rows[i - i_band] = row_last
        above[1:len(b) + 1] = row_line[1:len(b) + 1]
        for i in range(len(a) - 2, len(a)):
            row[0] = i + 1
            for j in range(len(b)):
                row[j + 1] = min(above[j] + (a[i] != b[j]), above[j + 1] + 1, row[j] + 1)
            above, row = row, above
    return int(above[-1])
