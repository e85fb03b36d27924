"""Reduce a night's CCD frames of one field and look for sources missing from the template."""

import math

import numpy as np
from numba import njit, prange

GAIN = 1.6  # e-/ADU
RDNOISE = 7.0  # e-


@njit(parallel=True)
def calibrate(raw, bias, dark, flat, exptime):
    img = raw.astype(np.float32) - bias
    img = img - dark * exptime
    return (img * GAIN / flat).astype(np.float32)


@njit
def sky_stats(img, nsig=3.0):
    pix = img.ravel()[::7]
    mu, sd = pix.mean(), pix.std()
    for _ in range(4):
        pix = pix[np.abs(pix - mu) < nsig * sd]
        mu, sd = pix.mean(), pix.std()
    return mu, sd


@njit
def zap_cosmics(img, sigclip):
    # poor man's L.A.Cosmic
    core = img[1:-1, 1:-1]
    around = 0.25 * (img[:-2, 1:-1] + img[2:, 1:-1] + img[1:-1, :-2] + img[1:-1, 2:])
    noise = np.sqrt(np.maximum(around, 0.0) + RDNOISE**2)
    hit = ((core - around) / noise > sigclip) & (core > 1.5 * around)
    clean = img.copy()
    clean[1:-1, 1:-1] = np.where(hit, around, core)
    return clean, hit.sum()


@njit(parallel=True, fastmath=True)
def matched_filter(img, fwhm):
    sig = fwhm / 2.355
    hw = int(math.ceil(3 * sig))
    kern = np.exp(-0.5 * (np.arange(-hw, hw + 1) / sig) ** 2)
    kern /= kern.sum()
    H, W = img.shape
    tmp = np.zeros_like(img)
    out = np.zeros_like(img)
    for y in prange(H):
        for x in range(hw, W - hw):
            acc = 0.0
            for k in range(-hw, hw + 1):
                acc += kern[k + hw] * img[y, x + k]
            tmp[y, x] = acc
    for y in prange(hw, H - hw):
        for x in range(W):
            acc = 0.0
            for k in range(-hw, hw + 1):
                acc += kern[k + hw] * tmp[y + k, x]
            out[y, x] = acc
    return out


@njit
def extract(snr, thresh, nmax):
    """Brightest first; blank each one out so that it isn't found twice."""
    work = snr.copy()
    H, W = work.shape
    cat = np.zeros((nmax, 4))
    n = 0
    while n < nmax:
        y, x = divmod(np.argmax(work), W)
        peak = work[y, x]
        if peak < thresh:
            break
        r = 1
        while x + r < W and work[y, x + r] > 0.5 * peak:
            r += 1
        cat[n, 0], cat[n, 1], cat[n, 2], cat[n, 3] = x, y, peak, r
        work[max(y - 3 * r, 0) : y + 3 * r + 1, max(x - 3 * r, 0) : x + 3 * r + 1] = 0
        n += 1
    return cat[:n]


def make(rng):
    N, nexp = 1200, 6
    yy, xx = np.mgrid[-8:9, -8:9]
    psf = np.exp(-(xx**2 + yy**2) / (2 * 1.7**2))

    def stars(count, lo, hi):
        im = np.zeros((N, N))
        for y, x in rng.integers(20, N - 20, (count, 2)):
            im[y - 8 : y + 9, x - 8 : x + 9] += rng.uniform(lo, hi) * psf
        return im

    template = stars(600, 20, 600)
    scene = 400 + template + stars(25, 30, 200)
    bias = rng.normal(1000, 3, (N, N)).astype(np.float32)
    dark = rng.exponential(0.05, (N, N)).astype(np.float32)
    flat = rng.normal(1, 0.02, (N, N)).astype(np.float32)
    raw = rng.poisson(scene * flat, (nexp, N, N)) + rng.normal(0, RDNOISE, (nexp, N, N))
    raw[rng.random(raw.shape) < 2e-4] += 5000
    raw = (raw / GAIN + bias + 60 * dark).astype(np.uint16)
    return raw, bias, dark, flat, template.astype(np.float32)


def run(raw, bias, dark, flat, template):
    coadd = np.zeros_like(template)
    wsum, ncr = 0.0, 0
    for frame in raw:
        img, hits = zap_cosmics(calibrate(frame, bias, dark, flat, 60.0), 6.0)
        sky, rms = sky_stats(img)
        coadd += (img - sky) / rms**2
        wsum += 1 / rms**2
        ncr += hits
    score = matched_filter(coadd / wsum - template, 4.0)
    level, rms = sky_stats(score)
    return extract((score - level) / rms, 7.0, 50), coadd / wsum, ncr
