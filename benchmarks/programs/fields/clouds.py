import numpy as np
from numba import njit, prange
from numpy import float32 as f32

# Fill a float32 volume with a Perlin fBm cloud, then ray-cast it front to back.


@njit(fastmath=True, inline="always")
def fade(t):
    return t * t * t * (t * (t * f32(6) - f32(15)) + f32(10))


@njit(fastmath=True, inline="always")
def mix(a, b, t):
    return a + t * (b - a)


@njit(fastmath=True)
def corner(perm, grads, i, j, k, x, y, z):
    g = perm[(perm[(perm[i & 255] + j) & 255] + k) & 255] & 15
    return grads[g, 0] * x + grads[g, 1] * y + grads[g, 2] * z


@njit(fastmath=True)
def perlin(perm, grads, x, y, z):
    i, j, k = int(x), int(y), int(z)
    x, y, z = x - f32(i), y - f32(j), z - f32(k)
    total = f32(0)
    for dk in range(2):
        wz = fade(z) if dk else f32(1) - fade(z)
        for dj in range(2):
            wy = fade(y) if dj else f32(1) - fade(y)
            left = corner(perm, grads, i, j + dj, k + dk, x, y - f32(dj), z - f32(dk))
            right = corner(perm, grads, i + 1, j + dj, k + dk, x - f32(1), y - f32(dj), z - f32(dk))
            total += wy * wz * mix(left, right, fade(x))
    return total


@njit(parallel=True, fastmath=True)
def build_cloud(perm, grads, n, octaves):
    density = np.empty((n, n, n), np.float32)
    for k in prange(n):
        for j in range(n):
            for i in range(n):
                x, y, z = f32(i / (n - 1)), f32(j / (n - 1)), f32(k / (n - 1))
                noise, amp, freq = f32(0), f32(0.5), f32(4)
                for _ in range(octaves):
                    noise += amp * perlin(perm, grads, x * freq, y * freq, z * freq)
                    amp *= f32(0.5)
                    freq *= f32(2)
                r = np.sqrt((x - 0.5) ** 2 + (y - 0.5) ** 2 + (z - 0.5) ** 2)
                density[k, j, i] = max(0.0, 0.7 - 2 * r + noise)
    return density


@njit(fastmath=True)
def sample(vol, x, y, z):
    top = f32(vol.shape[0] - 1)
    if min(x, y, z) < 0 or max(x, y, z) >= top:
        return f32(0)
    i, j, k = int(x), int(y), int(z)
    u, v, w = x - f32(i), y - f32(j), z - f32(k)
    front = mix(
        mix(vol[k, j, i], vol[k, j, i + 1], u), mix(vol[k, j + 1, i], vol[k, j + 1, i + 1], u), v
    )
    k += 1
    back = mix(
        mix(vol[k, j, i], vol[k, j, i + 1], u), mix(vol[k, j + 1, i], vol[k, j + 1, i + 1], u), v
    )
    return mix(front, back, w)


@njit(parallel=True, fastmath=True)
def ray_cast(vol, size, extinction):
    n = vol.shape[0]
    image = np.empty((size, size), np.float32)
    for p in prange(size * size):
        row, col = p // size, p % size
        dx, dy = f32(0.6 * (col / size - 0.5)), f32(0.6 * (row / size - 0.5))
        ds = np.sqrt(dx * dx + dy * dy + f32(1))
        light, clear = f32(0), f32(1)
        for step in range(n):
            x, y, z = f32(n / 2) + dx * f32(n + step), f32(n / 2) + dy * f32(n + step), f32(step)
            rho = sample(vol, x, y, z)
            if rho > 0:
                sun = np.exp(f32(-3) * sample(vol, x + f32(2), y - f32(4), z))
                alpha = f32(1) - np.exp(-extinction * rho * ds)
                light += clear * alpha * sun
                clear *= f32(1) - alpha
                if clear < 1e-4:
                    break
        image[row, col] = light + f32(0.3) * clear
    return image


def make(rng):
    grads = rng.standard_normal((16, 3))
    grads /= np.linalg.norm(grads, axis=1, keepdims=True)
    return rng.permutation(256).astype(np.uint8), grads.astype(np.float32)


def run(perm, grads):
    return ray_cast(build_cloud(perm, grads, 64, 4), 256, f32(1.2))
