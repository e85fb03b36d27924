import math

import numpy as np
from numba import njit

# A mixing desk working in place on rows of audio: biquad EQ, a compressor and a Schroeder reverb.

RATE = 48000.0


@njit("UniTuple(f8, 5)(f8, f8, f8)")
def peaking(freq, gain_db, q):
    amp = 10.0 ** (gain_db / 40.0)
    w = 2.0 * math.pi * freq / RATE
    alpha = math.sin(w) / (2.0 * q)
    a0 = 1.0 + alpha / amp
    mid = -2.0 * math.cos(w) / a0
    return (1.0 + alpha * amp) / a0, mid, (1.0 - alpha * amp) / a0, mid, (1.0 - alpha / amp) / a0


@njit("void(f8[:, ::1], f8[:, :, ::1])")
def equalise(audio, bands):
    for ch in range(audio.shape[0]):
        for s in range(bands.shape[1]):
            b0, b1, b2, a1, a2 = peaking(bands[ch, s, 0], bands[ch, s, 1], bands[ch, s, 2])
            z1 = z2 = 0.0
            for n in range(audio.shape[1]):
                x = audio[ch, n]
                y = b0 * x + z1
                z1 = b1 * x - a1 * y + z2
                z2 = b2 * x - a2 * y
                audio[ch, n] = y


@njit("void(f8[:, ::1], f8, f8, f8, f8)")
def compress(audio, threshold, ratio, attack_s, release_s):
    attack = math.exp(-1.0 / (attack_s * RATE))
    release = math.exp(-1.0 / (release_s * RATE))
    for track in audio:
        envelope = 0.0
        for n in range(track.size):
            level = abs(track[n])
            pole = attack if level > envelope else release
            envelope = level + pole * (envelope - level)
            if envelope > threshold:
                track[n] *= (envelope / threshold) ** (1.0 / ratio - 1.0)


@njit
def comb(dry, wet, delay, feedback, damping):
    line = np.zeros(delay)
    low = 0.0
    pos = 0
    for n in range(dry.size):
        out = line[pos]
        low = out + damping * (low - out)
        line[pos] = dry[n] + feedback * low
        wet[n] += out
        pos += 1
        if pos == delay:
            pos = 0


@njit
def allpass(signal, delay, g):
    line = np.zeros(delay)
    for n in range(signal.size):
        delayed = line[n % delay]
        v = signal[n] + g * delayed
        line[n % delay] = v
        signal[n] = delayed - g * v


@njit
def reverb_to_bus(audio, pan, send, bus):
    wet = np.empty(audio.shape[1])
    for ch in range(audio.shape[0]):
        wet[:] = 0.0
        for delay in (1427, 1783, 1973, 2099):
            comb(audio[ch], wet, delay + 7 * ch, 0.8, 0.25)
        allpass(wet, 241, 0.7)
        allpass(wet, 83, 0.7)
        left, right = math.cos(pan[ch] * math.pi / 2), math.sin(pan[ch] * math.pi / 2)
        for n in range(wet.size):
            y = audio[ch, n] + send * wet[n]
            bus[0, n] += left * y
            bus[1, n] += right * y


def make(rng):
    nch, t = 24, np.arange(48000) / RATE
    audio = 0.5 * np.sin(2 * np.pi * rng.uniform(80, 900, (nch, 1)) * t) * np.exp(-6 * (t % 0.5))
    audio += rng.normal(0, 0.02, audio.shape)
    return audio, rng.uniform([80, -6, 0.5], [8000, 6, 3], (nch, 6, 3)), rng.random(nch)


def run(audio, bands, pan):
    work, bus = audio.copy(), np.zeros((2, audio.shape[1]))
    equalise(work, bands)
    compress(work, 0.2, 4.0, 0.003, 0.08)
    reverb_to_bus(work, pan, 0.08, bus)
    return bus
