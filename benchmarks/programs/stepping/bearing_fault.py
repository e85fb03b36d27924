import numpy as np
from numba import njit

# Machine condition monitoring: envelope analysis of accelerometer records. Each channel is cleaned,
# band-passed around a resonance and demodulated; the envelope's period names the damaged part.


@njit
def moving_average(x, width):
    total = np.cumsum(x)
    half = width // 2
    out = np.empty_like(x)
    core = (total[width:] - total[:-width]) / width
    out[half + 1 : half + 1 + core.size] = core
    out[: half + 1] = core[0]
    out[half + 1 + core.size :] = core[-1]
    return out


@njit
def bandpass_taps(low, high, fs, ntaps):
    k = np.arange(ntaps) - (ntaps - 1) / 2
    taps = 2 * high / fs * np.sinc(2 * high / fs * k) - 2 * low / fs * np.sinc(2 * low / fs * k)
    taps = taps * (0.54 + 0.46 * np.cos(2 * np.pi * k / (ntaps - 1)))
    return taps


@njit
def envelope(raw, sensitivity, taps, decimate):
    # the logger writes NaN where it dropped a sample
    x = raw / sensitivity
    x = x - np.nanmean(x)
    peak = np.nanmax(np.abs(x))
    x = np.where(np.isnan(x), 0.0, x)
    x = x / peak
    x = x - moving_average(x, 257)
    x = x[1:] - 0.95 * x[:-1]  # pre-emphasis

    n = x.size - taps.size + 1
    band = np.zeros(n)
    for i in range(n):
        for k in range(taps.size):
            band[i] += taps[k] * x[i + k]

    rms = np.sqrt(np.mean(band**2))
    crest = np.max(np.abs(band)) / rms
    kurtosis = np.mean((band / rms) ** 4)

    # Teager-Kaiser energy operator
    energy = band[1:-1] ** 2 - band[:-2] * band[2:]
    energy = np.maximum(energy, 0.0)
    env = np.sqrt(energy)
    for _ in range(4):
        env = 0.25 * env[:-2] + 0.5 * env[1:-1] + 0.25 * env[2:]
    env = moving_average(env, 2 * decimate + 1)[::decimate]
    env = env - env.min()
    env = env / env.max()
    return env, peak, crest, kurtosis


@njit
def analyse(records, sensitivity, fs, fault_freqs):
    decimate = 16
    rate = fs / decimate
    shortest, longest = int(rate / 180.0), int(rate / 60.0)
    taps = bandpass_taps(2500.0, 4500.0, fs, 31)
    features = np.zeros((records.shape[0], 5))
    verdict = np.full(records.shape[0], -1)

    for ch in range(records.shape[0]):
        env, peak, crest, kurtosis = envelope(records[ch], sensitivity[ch], taps, decimate)
        env = env - env.mean()
        acf = np.empty(longest + 2)
        for lag in range(longest + 2):
            acf[lag] = np.sum(env[lag:] * env[: env.size - lag]) / (env.size - lag)
        acf /= acf[0]

        best = shortest + np.argmax(acf[shortest : longest + 1])
        a, b, c = acf[best - 1], acf[best], acf[best + 1]
        freq = rate / (best + 0.5 * (a - c) / (a - 2 * b + c))
        features[ch, 0] = peak
        features[ch, 1] = crest
        features[ch, 2] = kurtosis
        features[ch, 3] = freq
        features[ch, 4] = b
        if b > 0.2:
            verdict[ch] = np.argmin(np.abs(fault_freqs - freq))
    return features, verdict


def make(rng):
    fs, n, channels = 25600.0, 400_000, 6
    t = np.arange(n) / fs
    fault_freqs = np.array([71.3, 89.6, 112.4])
    sensitivity = rng.uniform(0.09, 0.11, channels)
    records = np.empty((channels, n))
    for ch in range(channels):
        g = 0.8 * np.sin(2 * np.pi * 24.7 * t + ch) + 0.02 * t + 0.2 * rng.standard_normal(n)
        if ch % 2 == 0:
            since = t % (1.0 / fault_freqs[ch // 2])
            g += 1.5 * np.exp(-900.0 * since) * np.sin(2 * np.pi * 3400.0 * since)
        records[ch] = sensitivity[ch] * g
        records[ch, rng.integers(0, n, 200)] = np.nan
    return records, sensitivity, fs, fault_freqs


def run(*args):
    return analyse(*args)
