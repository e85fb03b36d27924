"""Front end for a field-linguistics recording: clean up, find the utterances, track the pitch."""

import numpy as np
from numba import njit

SAMPLE_RATE = 16_000
HOP = 160


@njit
def condition(pcm: np.ndarray, emphasis: float) -> np.ndarray:
    """Mix to mono, remove the offset, pre-emphasise and normalise to full scale."""
    mono = (pcm[:, 0] / 32768.0 + pcm[:, 1] / 32768.0) / 2
    mono = mono - np.mean(mono)
    tilted = np.concatenate((mono[:1], mono[1:] - emphasis * mono[:-1]))
    return tilted / np.max(np.abs(tilted))


@njit
def moving_average(signal: np.ndarray, width: int) -> np.ndarray:
    """Centred boxcar, with the ends held."""
    total = np.cumsum(signal)
    half = width // 2
    smooth = np.empty_like(signal)
    smooth[half:-half] = (total[width:] - total[:-width]) / width
    smooth[:half] = smooth[half]
    smooth[-half:] = smooth[-half - 1]
    return smooth


@njit
def expand(signal: np.ndarray, threshold_db: float, ratio: float) -> np.ndarray:
    """Downward expander that pushes the room noise away, followed by a soft limiter."""
    power = moving_average(signal**2, 320)
    level_db = 10 * np.log10(power + 1e-10)
    gain_db = np.clip((level_db - threshold_db) * (ratio - 1), -24.0, 0.0)
    driven = 1.5 * signal * 10 ** (gain_db / 20)
    return driven / (1 + np.abs(driven))


@njit
def frame_features(signal: np.ndarray):
    """Log energy and zero-crossing rate of each 25 ms frame."""
    window = np.hamming(400)
    count = (signal.size - window.size) // HOP
    energy, crossings = np.empty(count), np.empty(count)
    for index in range(count):
        frame = signal[index * HOP : index * HOP + window.size] * window
        energy[index] = 10 * np.log10(np.mean(frame**2) + 1e-12)
        crossings[index] = np.mean(frame[1:] * frame[:-1] < 0)
    return energy, crossings


@njit
def utterances(active: np.ndarray, hangover: int) -> np.ndarray:
    """First and last frame of each run of speech, bridging short pauses."""
    spans = np.empty((active.size, 2), dtype=np.int64)
    found = position = 0
    while position < active.size:
        if not active[position]:
            position += 1
            continue
        start, silence = position, 0
        while position < active.size and silence < hangover:
            silence = 0 if active[position] else silence + 1
            position += 1
        spans[found, 0], spans[found, 1] = start, position - silence - 1
        found += 1
    return spans[:found]


@njit
def pitch_track(signal: np.ndarray, voiced: np.ndarray) -> np.ndarray:
    """Average magnitude difference function at 4 kHz, searched from 100 to 200 Hz."""
    low = moving_average(signal, 8)[::4].copy()
    lags = np.arange(20, 41)
    f0 = np.zeros(voiced.size)
    difference = np.empty(lags.size)
    for index in np.flatnonzero(voiced[:-2]):
        start = index * HOP // 4
        reference = low[start : start + 100]
        for slot, lag in enumerate(lags):
            difference[slot] = np.abs(reference - low[start + lag : start + lag + 100]).sum()
        f0[index] = SAMPLE_RATE / 4 / lags[difference.argmin()]
    return f0


def make(rng):
    time = np.arange(300 * SAMPLE_RATE) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(145 + 30 * np.sin(1.3 * time)) / SAMPLE_RATE
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 6))
    syllables = np.repeat(rng.random(1200) < 0.6, SAMPLE_RATE // 4)
    speech = 7000 * voice * syllables * np.sin(4 * np.pi * time) ** 2
    return ((speech[:, None] + rng.normal(40, 60, (time.size, 2))).astype(np.int16),)


def run(pcm):
    cleaned = expand(condition(pcm, 0.9), -26.0, 2.0)
    energy, crossings = frame_features(cleaned)
    active = energy > energy.max() - 25
    return utterances(active, 20), pitch_track(cleaned, active & (crossings < 0.2)), energy
