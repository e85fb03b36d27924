"""Convolution and pooling straight from their definitions, on arrays laid out as "nc01"."""

import numpy as np

RNG = np.random.default_rng(0)


def whole(shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order. Integers take their full range."""
    if np.dtype(dtype).kind == "f":
        return RNG.integers(-4, 5, shape).astype(dtype)
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def each(value, rank):
    return [value] * rank if isinstance(value, int) else list(value)


def pairs(padding, rank):
    return [each(entry, 2) for entry in each(padding, rank)]


def surrounded(x, padding, fill, holes=1):
    for at, ((before, after), gap) in enumerate(
        zip(pairs(padding, x.ndim - 2), each(holes, x.ndim - 2), strict=True), 2
    ):
        x = np.moveaxis(x, at, 0)
        length = max(before + max((len(x) - 1) * gap + 1, 0) + after, 0)
        wider = np.full((length, *x.shape[1:]), fill, x.dtype)
        for index, row in enumerate(x):
            if 0 <= before + index * gap < length:
                wider[before + index * gap] = row
        x = np.moveaxis(wider, 0, at)
    return x


def taps(x, window, strides, dilations):
    """For each place in the window, what every output sees there."""
    rank = x.ndim - 2
    for tap in np.ndindex(*window):
        seen = x
        for at, (r, size, stride, gap) in enumerate(
            zip(tap, window, each(strides, rank), each(dilations, rank), strict=True), 2
        ):
            starts = np.arange(0, x.shape[at] - (size - 1) * gap, stride)
            seen = seen.take(starts + r * gap, at)
        yield tap, seen


def conv(
    x,
    w,
    bias=None,
    strides=1,
    dilations=1,
    padding=0,
    groups=1,
    input_dilations=1,
    input_zero_point=0,
    filter_zero_point=0,
):
    dtype, ones = x.dtype if x.dtype.kind == "f" else np.int32, [1] * (x.ndim - 2)
    x = surrounded(x.astype(float) - input_zero_point, padding, 0, input_dilations)
    w = w.astype(float) - np.reshape(filter_zero_point, (-1, 1, *ones))
    w = w.reshape(groups, len(w) // groups, *w.shape[1:])
    total = 0
    for tap, seen in taps(x, w.shape[3:], strides, dilations):
        seen = seen.reshape(len(x), groups, w.shape[2], *seen.shape[2:])
        total = total + np.einsum("ngc...,gkc->ngk...", seen, w[(..., *tap)])
    total = total.reshape(len(x), groups * w.shape[1], *total.shape[3:])
    return (total if bias is None else total + bias.reshape(-1, *ones)).astype(dtype)


def conv_transpose(x, w, strides, cropped, dilations=1, groups=1):
    """Each pixel scatters the filter, of shape (c, k in a group, ...), and edges are cropped."""
    rank, k, c = x.ndim - 2, w.shape[1], len(w) // groups
    strides, dilations = np.array(each(strides, rank)), np.array(each(dilations, rank))
    shape = strides * np.subtract(x.shape[2:], 1) + dilations * np.subtract(w.shape[2:], 1) + 1
    full = np.zeros((len(x), k * groups, *shape), x.dtype)
    for channel, *pixel in np.ndindex(*x.shape[1:]):
        outputs = slice(channel // c * k, (channel // c + 1) * k)
        for tap in np.ndindex(*w.shape[2:]):
            place = strides * pixel + dilations * tap
            full[(slice(None), outputs, *place)] += np.outer(
                x[(slice(None), channel, *pixel)], w[(channel, slice(None), *tap)]
            )
    return surrounded(full, (-np.array(pairs(cropped, rank))).tolist(), 0)


def pool(
    x, window, kind, strides=None, dilations=1, padding=0, ceil_mode=False, count_include_pad=False
):
    rank = x.ndim - 2
    window, padding = each(window, rank), pairs(padding, rank)
    strides, overhang = each(strides or window, rank), []
    for size, length, stride, gap, (before, after) in zip(
        x.shape[2:], window, strides, each(dilations, rank), padding, strict=True
    ):
        span, room = (length - 1) * gap + 1, before + size + after
        last = int(np.ceil((room - span) / stride)) * stride
        last -= stride * (last >= before + size)
        overhang.append((0, last + span - room if ceil_mode else 0))

    def seen(values, fill, beyond):
        values = surrounded(surrounded(values.astype(float), padding, fill), overhang, beyond)
        return np.array([part for _, part in taps(values, window, strides, dilations)])

    if kind in ("max", "min"):
        limits = (-np.inf, np.inf)
        if x.dtype.kind != "f":
            limits = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        fill = limits[kind == "min"]
        return getattr(np, kind)(seen(x, fill, fill), 0).astype(x.dtype)
    total = seen(x, 0, 0).sum(0).astype(x.dtype if x.dtype.kind == "f" else np.int32)
    if kind == "sum":
        return total
    with np.errstate(invalid="ignore"):
        return total / seen(np.ones_like(x), count_include_pad, 0).sum(0).astype(x.dtype)


def laid_out(array, layout, channel, groups=1):
    """An "nc01", "kc01" or "nk01" array, with `channel` split if the layout has a `g`."""
    labels = list("kc" if channel == "w" else "n" + channel) + list("012"[: array.ndim - 2])
    if "g" in layout:
        at = 0 if channel == "w" else 1
        shape = (*array.shape[:at], groups, array.shape[at] // groups, *array.shape[at + 1 :])
        array = array.reshape(shape)
        labels.insert(at, "g")
    if "n" in labels and "n" not in layout:
        (array,), labels = array, labels[1:]
    return array.transpose([labels.index(label) for label in layout]).copy()
