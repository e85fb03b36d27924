import numpy as np
from numba import njit, prange

# uint8 pipeline: resize, grey, Gaussian, 3x3 median, Sobel, Otsu, closing.


@njit(inline="always")
def clamp(v, lo, hi):
    return min(max(v, lo), hi)


@njit(parallel=True, fastmath=True)
def resize(img, oh, ow):
    h, w, nc = img.shape
    out = np.empty((oh, ow, nc), np.uint8)
    for y in prange(oh):
        fy = y * ((h - 1) / oh)
        y0 = int(fy)
        wy = fy - y0
        for x in range(ow):
            fx = x * ((w - 1) / ow)
            x0 = int(fx)
            wx = fx - x0
            for c in range(nc):
                top = img[y0, x0, c] * (1 - wx) + img[y0, x0 + 1, c] * wx
                bottom = img[y0 + 1, x0, c] * (1 - wx) + img[y0 + 1, x0 + 1, c] * wx
                out[y, x, c] = np.uint8(top * (1 - wy) + bottom * wy + 0.5)
    return out


@njit(parallel=True)
def grey(img):
    h, w, _ = img.shape
    out = np.empty((h, w), np.uint8)
    for y in prange(h):
        for x in range(w):
            out[y, x] = (77 * img[y, x, 0] + 150 * img[y, x, 1] + 29 * img[y, x, 2]) >> 8
    return out


@njit(parallel=True)
def blur(img, taps):
    h, w = img.shape
    r = len(taps) // 2
    tmp = np.empty((h, w), np.float32)
    out = np.empty((h, w), np.uint8)
    for y in prange(h):
        for x in range(w):
            s = np.float32(0)
            for k in range(-r, r + 1):
                s += taps[k + r] * img[y, clamp(x + k, 0, w - 1)]
            tmp[y, x] = s
    for y in prange(h):
        for x in range(w):
            s = np.float32(0)
            for k in range(-r, r + 1):
                s += taps[k + r] * tmp[clamp(y + k, 0, h - 1), x]
            out[y, x] = clamp(int(s + 0.5), 0, 255)
    return out


@njit(parallel=True)
def median3(img):
    h, w = img.shape
    out = img.copy()
    for y in prange(1, h - 1):
        window = np.empty(9, np.uint8)
        for x in range(1, w - 1):
            n = 0
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    v = img[y + dy, x + dx]
                    k = n
                    while k > 0 and window[k - 1] > v:
                        window[k] = window[k - 1]
                        k -= 1
                    window[k] = v
                    n += 1
            out[y, x] = window[4]
    return out


@njit(parallel=True)
def sobel(img):
    h, w = img.shape
    out = np.zeros((h, w), np.uint8)
    for y in prange(1, h - 1):
        for x in range(1, w - 1):
            gx = (
                np.int32(img[y - 1, x + 1])
                + 2 * np.int32(img[y, x + 1])
                + np.int32(img[y + 1, x + 1])
            )
            gx -= (
                np.int32(img[y - 1, x - 1])
                + 2 * np.int32(img[y, x - 1])
                + np.int32(img[y + 1, x - 1])
            )
            gy = (
                np.int32(img[y + 1, x - 1])
                + 2 * np.int32(img[y + 1, x])
                + np.int32(img[y + 1, x + 1])
            )
            gy -= (
                np.int32(img[y - 1, x - 1])
                + 2 * np.int32(img[y - 1, x])
                + np.int32(img[y - 1, x + 1])
            )
            out[y, x] = min(int(np.sqrt(gx * gx + gy * gy)), 255)
    return out


@njit
def otsu(img):
    hist = np.zeros(256, np.int64)
    for v in img.ravel():
        hist[v] += 1
    total = np.sum(hist * np.arange(256))
    best, level, n0, s0 = 0.0, 0, 0, 0
    for t in range(256):
        n0 += hist[t]
        s0 += t * hist[t]
        n1 = img.size - n0
        if n0 == 0 or n1 == 0:
            continue
        between = n0 * n1 * (s0 / n0 - (total - s0) / n1) ** 2
        if between > best:
            best, level = between, t
    return level


@njit(parallel=True)
def morph(img, r, dilate):
    h, w = img.shape
    out = np.empty_like(img)
    for y in prange(h):
        for x in range(w):
            v = img[y, x]
            for yy in range(max(y - r, 0), min(y + r + 1, h)):
                for xx in range(max(x - r, 0), min(x + r + 1, w)):
                    v = max(v, img[yy, xx]) if dilate else min(v, img[yy, xx])
            out[y, x] = v
    return out


def make(rng):
    y, x = np.mgrid[:1080, :1920]
    base = 128 + 90 * np.sign(np.sin(x / 37) * np.cos(y / 23))
    img = np.clip(base[..., None] + 25 * rng.standard_normal((1080, 1920, 3)), 0, 255).astype(
        np.uint8
    )
    taps = np.exp(-(np.arange(-3, 4) ** 2) / 3.0)
    return img, (taps / taps.sum()).astype(np.float32)


def run(img, taps):
    edges = sobel(blur(median3(grey(resize(img, 720, 1280))), taps))
    mask = (edges > otsu(edges)).view(np.uint8)
    return edges, morph(morph(mask, 2, True), 2, False)
