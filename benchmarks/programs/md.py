import numpy as np
from numba import njit, prange

# Lennard-Jones fluid: linked cells -> Verlet list -> velocity Verlet.
RC, SKIN, MAXN = 2.5, 0.3, 128


@njit(inline="always")
def min_image(d, box):
    return d - box * np.rint(d / box)


@njit
def build_cells(pos, box):
    nc = int(box / (RC + SKIN))
    head = np.full((nc, nc, nc), -1, np.int32)
    nxt = np.empty(len(pos), np.int32)
    cell = np.empty((len(pos), 3), np.int32)
    for i in range(len(pos)):
        for d in range(3):
            cell[i, d] = int(np.floor(pos[i, d] / box * nc)) % nc
        nxt[i] = head[cell[i, 0], cell[i, 1], cell[i, 2]]
        head[cell[i, 0], cell[i, 1], cell[i, 2]] = i
    return head, nxt, cell


@njit(parallel=True, fastmath=True)
def build_neighbours(pos, box, nbr, count):
    head, nxt, cell = build_cells(pos, box)
    nc = head.shape[0]
    for i in prange(len(pos)):
        n = 0
        for a in range(-1, 2):
            for b in range(-1, 2):
                for c in range(-1, 2):
                    j = head[(cell[i, 0] + a) % nc, (cell[i, 1] + b) % nc, (cell[i, 2] + c) % nc]
                    while j >= 0:
                        if j != i:
                            dx = min_image(pos[i, 0] - pos[j, 0], box)
                            dy = min_image(pos[i, 1] - pos[j, 1], box)
                            dz = min_image(pos[i, 2] - pos[j, 2], box)
                            if dx * dx + dy * dy + dz * dz < (RC + SKIN) ** 2 and n < MAXN:
                                nbr[i, n] = j
                                n += 1
                        j = nxt[j]
        count[i] = n


@njit(fastmath=True)
def lennard_jones(r2):
    s2 = 1.0 / r2
    s6 = s2 * s2 * s2
    return 4.0 * s6 * (s6 - 1.0), 24.0 * s6 * (2.0 * s6 - 1.0) * s2


@njit(parallel=True, fastmath=True)
def forces(pos, box, nbr, count, force):
    energy = 0.0
    for i in prange(len(pos)):
        fx = fy = fz = 0.0
        for n in range(count[i]):
            j = nbr[i, n]
            dx = min_image(pos[i, 0] - pos[j, 0], box)
            dy = min_image(pos[i, 1] - pos[j, 1], box)
            dz = min_image(pos[i, 2] - pos[j, 2], box)
            r2 = dx * dx + dy * dy + dz * dz
            if r2 < RC * RC:
                u, w = lennard_jones(r2)
                energy += 0.5 * u
                fx += w * dx
                fy += w * dy
                fz += w * dz
        force[i, 0] = fx
        force[i, 1] = fy
        force[i, 2] = fz
    return energy


@njit
def max_displacement2(pos, ref):
    worst = 0.0
    for i in range(len(pos)):
        worst = max(worst, np.sum((pos[i] - ref[i]) ** 2))
    return worst


@njit
def simulate(pos0, vel0, box, dt, steps):
    pos, vel, ref = pos0.copy(), vel0.copy(), pos0.copy()
    n = len(pos)
    nbr = np.empty((n, MAXN), np.int32)
    count = np.zeros(n, np.int32)
    force = np.empty_like(pos)
    total = np.empty(steps)
    build_neighbours(pos, box, nbr, count)
    forces(pos, box, nbr, count, force)
    for step in range(steps):
        vel += 0.5 * dt * force
        pos += dt * vel
        if max_displacement2(pos, ref) > (SKIN / 2) ** 2:
            build_neighbours(pos, box, nbr, count)
            ref[:] = pos
        potential = forces(pos, box, nbr, count, force)
        vel += 0.5 * dt * force
        total[step] = potential + 0.5 * np.sum(vel * vel)
    return pos, total


def make(rng):
    m = 16
    box = m / 0.8 ** (1 / 3)
    pos = (np.indices((m, m, m)).reshape(3, -1).T + 0.5) * box / m
    pos = np.ascontiguousarray(pos + 0.03 * rng.standard_normal(pos.shape))
    return pos, rng.standard_normal(pos.shape), box, 0.004, 25


def run(*args):
    return simulate(*args)
