# Frame-by-frame pitch, aperiodicity and level of a sung melody with the YIN algorithm.
import math

import numpy as np
from numba import njit, prange


@njit(fastmath=True)
def normalised_difference(frame, window, out):
    """Cumulative mean normalised difference function."""
    out[0] = 1.0
    running = 0.0
    for lag in range(1, len(out)):
        total = 0.0
        for j in range(window):
            delta = frame[j] - frame[j + lag]
            total += delta * delta
        running += total
        out[lag] = total * lag / running if running > 0.0 else 1.0


@njit
def first_dip(d, min_lag, threshold):
    lag = min_lag
    while lag < len(d) - 1:
        if d[lag] < threshold:
            while lag + 2 < len(d) and d[lag + 1] < d[lag]:
                lag += 1
            return lag
        lag += 1
    return -1


@njit
def refine(d, lag):
    left, centre, right = d[lag - 1], d[lag], d[lag + 1]
    curvature = left - 2.0 * centre + right
    if curvature <= 1e-12:
        return float(lag), centre
    shift = 0.5 * (left - right) / curvature
    return lag + shift, centre - 0.25 * (left - right) * shift


@njit(parallel=True)
def run(audio, rate, window, hop, fmin, fmax, threshold):
    min_lag = int(rate / fmax)
    max_lag = int(rate / fmin) + 1
    frames = (len(audio) - window - max_lag) // hop + 1
    pitch = np.zeros(frames)
    aperiodicity = np.ones(frames)
    level = np.empty(frames)
    for i in prange(frames):
        frame = audio[i * hop : i * hop + window + max_lag]
        power = 0.0
        for j in range(window):
            power += frame[j] * frame[j]
        level[i] = 10.0 * math.log10(power / window + 1e-12)
        if level[i] < -45.0:
            continue
        d = np.empty(max_lag + 1)
        normalised_difference(frame, window, d)
        lag = first_dip(d, min_lag, threshold)
        if lag < 0:
            aperiodicity[i] = d[min_lag:].min()
        else:
            period, depth = refine(d, lag)
            pitch[i] = rate / period
            aperiodicity[i] = max(depth, 0.0)
    return pitch, aperiodicity, level


def make(rng):
    rate, notes, length = 16_000, 250, 6400
    t = np.arange(notes * length) / rate
    f0 = np.repeat(440.0 * 2.0 ** ((rng.integers(45, 72, notes) - 69) / 12.0), length)
    phase = 2.0 * np.pi * np.cumsum(f0 * (1.0 + 0.008 * np.sin(2.0 * np.pi * 5.5 * t))) / rate
    voice = sum(np.sin(k * phase) / k**1.3 for k in range(1, 7))
    gain = rng.uniform(0.1, 0.4, notes) * (rng.random(notes) > 0.15)
    envelope = np.outer(gain, np.sqrt(np.hanning(length))).ravel()
    audio = (envelope * voice + rng.normal(0.0, 0.002, len(t))).astype(np.float32)
    return audio, rate, 512, 160, 65.0, 800.0, 0.12
