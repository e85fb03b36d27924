import numpy as np
from numba import njit, prange

# Speech analysis per frame: LPC by Levinson-Durbin, the spectral envelope, and YIN pitch.


@njit(fastmath=True)
def autocorrelation(frame, order):
    r = np.zeros(order + 1)
    for lag in range(order + 1):
        for n in range(lag, len(frame)):
            r[lag] += frame[n] * frame[n - lag]
    return r


@njit
def levinson(r):
    a = np.zeros(len(r))
    a[0] = 1.0
    error = r[0]
    if error < 1e-12:
        return a, 1e-12
    for i in range(1, len(r)):
        acc = r[i]
        for j in range(1, i):
            acc += a[j] * r[i - j]
        k = -acc / error
        a[1 : i + 1] = a[1 : i + 1] + k * a[:i][::-1]
        error *= 1.0 - k * k
    return a, error


@njit(fastmath=True)
def power_response(a, omega):
    # Goertzel recurrence over the predictor coefficients
    c = 2.0 * np.cos(omega)
    s1, s2 = 0.0, 0.0
    for coeff in a:
        s1, s2 = coeff + c * s1 - s2, s1
    return s1 * s1 + s2 * s2 - c * s1 * s2


@njit(parallel=True)
def analyse(signal, window, hop, order, nbins):
    size = len(window)
    nframes = (len(signal) - size - 1) // hop + 1
    coeffs = np.empty((nframes, order + 1))
    envelope = np.empty((nframes, nbins))
    for f in prange(nframes):
        start = f * hop
        frame = (
            signal[start + 1 : start + size + 1] - 0.97 * signal[start : start + size]
        ) * window
        a, error = levinson(autocorrelation(frame, order))
        coeffs[f] = a
        for b in range(nbins):
            envelope[f, b] = 10 * np.log10(error / power_response(a, np.pi * b / nbins))
    return coeffs, envelope


@njit(fastmath=True)
def yin_period(x, width, max_lag, threshold):
    d = np.ones(max_lag)
    running = 0.0
    for lag in range(1, max_lag):
        total = 0.0
        for n in range(width):
            total += (x[n] - x[n + lag]) ** 2
        running += total
        d[lag] = total * lag / (running + 1e-30)
        if lag > 20 and d[lag - 1] < threshold and d[lag - 2] > d[lag - 1] < d[lag]:
            return lag - 1 + 0.5 * (d[lag - 2] - d[lag]) / (d[lag - 2] - 2 * d[lag - 1] + d[lag])
    return 0.0


@njit(parallel=True)
def track_pitch(signal, rate, hop, width, max_lag):
    f0 = np.zeros((len(signal) - width - max_lag) // hop)
    for f in prange(len(f0)):
        period = yin_period(signal[f * hop : f * hop + width + max_lag], width, max_lag, 0.15)
        if period > 0:
            f0[f] = rate / period
    return f0


def make(rng):
    t = np.arange(16000 * 30) / 16000
    phase = 2 * np.pi * np.cumsum(140 + 35 * np.sin(2 * np.pi * 0.4 * t)) / 16000
    voice = sum(
        np.sin(h * phase) * (1 / h + 0.5 * np.exp(-((h - 5) ** 2) / 3)) for h in range(1, 14)
    )
    return 0.2 * voice * (t % 1.0 < 0.7) + rng.normal(0, 0.01, t.size), np.hamming(400)


def run(signal, window):
    coeffs, envelope = analyse(signal, window, 160, 16, 128)
    return coeffs, envelope, track_pitch(signal, 16000.0, 160, 400, 260)
