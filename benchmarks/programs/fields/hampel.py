import numpy as np
from numba import njit, prange

# Hampel despiking of float32 sensor logs with gaps (one sensor per column): running median and MAD.

MAD_TO_SIGMA = np.float32(1.4826)
HALF = np.float32(0.5)
MIN_VALID = 5


@njit
def insertion_sort(a):
    for i in range(1, a.size):
        key = a[i]
        j = i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key


@njit
def median_inplace(a):
    insertion_sort(a)
    mid = a.size // 2
    if a.size % 2 == 1:
        return a[mid]
    return HALF * (a[mid - 1] + a[mid])


@njit
def gather_valid(series, centre, half_width, buf):
    count = 0
    for v in series[max(0, centre - half_width) : centre + half_width + 1]:
        if not np.isnan(v):
            buf[count] = v
            count += 1
    return count


@njit
def robust_stats(window):
    med = median_inplace(window)
    for i in range(window.size):
        window[i] = abs(window[i] - med)
    return med, MAD_TO_SIGMA * median_inplace(window)


@njit(parallel=True)
def despike(data, half_width, n_sigma):
    n_samples, n_sensors = data.shape
    clean = np.empty_like(data)
    replaced = np.zeros(n_sensors, dtype=np.int32)
    for s in prange(n_sensors):
        series = data[:, s]
        buf = np.empty(2 * half_width + 1, dtype=np.float32)
        last = np.float32(0.0)
        for t, value in enumerate(series):
            count = gather_valid(series, t, half_width, buf)
            if count >= MIN_VALID:
                med, sigma = robust_stats(buf[:count])
                if np.isnan(value) or abs(value - med) > n_sigma * sigma:
                    last = med
                    replaced[s] += 1
                else:
                    last = value
            elif not np.isnan(value):
                last = value
            clean[t, s] = last
    return clean, replaced


def make(rng):
    nt, ns = 4000, 96
    phase = np.arange(nt)[:, None] * 2 * np.pi / 1440 + rng.uniform(0, 6, ns)
    data = 15 + 6 * np.sin(phase) + rng.normal(0, 0.2, (nt, ns))
    data += (rng.random((nt, ns)) < 0.01) * rng.normal(0, 20, (nt, ns))
    data[rng.random((nt, ns)) < 0.02] = np.nan
    return (data.astype(np.float32),)


def run(data):
    return despike(data, 6, np.float32(3.0))
