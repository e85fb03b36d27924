import math

import numpy as np
from numba import njit

# A mixing-desk channel strip: biquad EQ cascade and soft-knee compressor per channel, panned to
# stereo.

FS = 48000.0
BLOCK = 256
HIGHPASS, PEAK, LOWPASS = 0, 1, 2
BAND_KINDS = (HIGHPASS, PEAK, PEAK, LOWPASS)


@njit(fastmath=True)
def design(kind, freq, q, gain_db):
    w = 2.0 * math.pi * freq / FS
    cw, alpha = math.cos(w), math.sin(w) / (2.0 * q)
    amp = 1.0
    if kind == HIGHPASS:
        b = (0.5 * (1.0 + cw), -(1.0 + cw), 0.5 * (1.0 + cw))
    elif kind == LOWPASS:
        b = (0.5 * (1.0 - cw), 1.0 - cw, 0.5 * (1.0 - cw))
    else:
        amp = 10.0 ** (gain_db / 40.0)
        b = (1.0 + alpha * amp, -2.0 * cw, 1.0 - alpha * amp)
    a0 = 1.0 + alpha / amp
    return b[0] / a0, b[1] / a0, b[2] / a0, -2.0 * cw / a0, (1.0 - alpha / amp) / a0


@njit(fastmath=True)
def cascade(x, sos, state):
    for s in range(sos.shape[0]):
        y = sos[s, 0] * x + state[s, 0]
        state[s, 0] = sos[s, 1] * x - sos[s, 3] * y + state[s, 1]
        state[s, 1] = sos[s, 2] * x - sos[s, 4] * y
        x = y
    return x


@njit(fastmath=True)
def reduction_db(level_db, threshold, ratio, knee=6.0):
    over = level_db - threshold
    if over <= -0.5 * knee:
        return 0.0
    slope = 1.0 - 1.0 / ratio
    if over >= 0.5 * knee:
        return slope * over
    return slope * (over + 0.5 * knee) ** 2 / (2.0 * knee)


@njit(fastmath=True)
def compress(block, env, settings):
    threshold, ratio, attack_ms, release_ms = settings
    attack = math.exp(-1000.0 / (attack_ms * FS))
    release = math.exp(-1000.0 / (release_ms * FS))
    for i in range(len(block)):
        want = reduction_db(20.0 * math.log10(abs(block[i]) + 1e-9), threshold, ratio)
        env = want + (attack if want > env else release) * (env - want)
        block[i] *= 10.0 ** (-env / 20.0)
    return env


@njit(fastmath=True)
def mixdown(tracks, eq, dynamics, pan):
    channels, frames = tracks.shape
    bus = np.zeros((2, frames))
    meter = np.zeros(channels)
    sos = np.empty((len(BAND_KINDS), 5))
    state = np.empty((len(BAND_KINDS), 2))
    for ch in range(channels):
        for band, kind in enumerate(BAND_KINDS):
            sos[band, :] = design(kind, eq[ch, band, 0], eq[ch, band, 1], eq[ch, band, 2])
        state[:] = 0.0
        env = 0.0
        for start in range(0, frames, BLOCK):
            stop = min(start + BLOCK, frames)
            block = tracks[ch, start:stop].copy()
            for i in range(stop - start):
                block[i] = cascade(block[i], sos, state)
            env = compress(block, env, dynamics[ch])
            meter[ch] = max(meter[ch], np.abs(block).max())
            bus[0, start:stop] += math.cos(0.5 * math.pi * pan[ch]) * block
            bus[1, start:stop] += math.sin(0.5 * math.pi * pan[ch]) * block
    return bus, meter


def make(rng):
    n = 16
    t = np.arange(72000) / FS
    envelope = np.exp(-5.0 * (t * rng.uniform(1, 4, (n, 1)) % 1.0))
    tone = np.sin(2 * np.pi * rng.uniform(110, 1800, (n, 1)) * t)
    tracks = envelope * (0.3 * tone + rng.normal(0, 0.05, tone.shape))
    low = [[40, 0.7, 0], [200, 0.7, -6], [1500, 0.7, -6], [9000, 0.7, 0]]
    high = [[120, 0.7, 0], [800, 2.0, 6], [5000, 2.0, 6], [16000, 0.7, 0]]
    dynamics = rng.uniform([-30, 2, 1, 50], [-18, 8, 15, 250], (n, 4))
    return tracks, rng.uniform(low, high, (n, 4, 3)), dynamics, rng.random(n)


def run(tracks, eq, dynamics, pan):
    return mixdown(tracks, eq, dynamics, pan)
