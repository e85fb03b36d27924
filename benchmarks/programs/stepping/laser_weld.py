import numpy as np
from numba import njit

# Manufacturing: a laser track on a steel plate. 3-D enthalpy method with melting, conductivity that
# depends on temperature, a moving Gaussian source, surface losses and a pyrometer feedback loop.

RHO_C = 4.6e6  # J / m^3 / K
LATENT = 2.0e9  # J / m^3
T_SOLIDUS = 1670.0
T_LIQUIDUS = 1720.0
T_ROOM = 295.0
SIGMA = 5.670e-8


@njit(fastmath=True)
def temperature(h):
    h_sol = RHO_C * T_SOLIDUS
    h_liq = RHO_C * T_LIQUIDUS + LATENT
    if h <= h_sol:
        return h / RHO_C
    if h >= h_liq:
        return (h - LATENT) / RHO_C
    return T_SOLIDUS + (T_LIQUIDUS - T_SOLIDUS) * (h - h_sol) / (h_liq - h_sol)


@njit(fastmath=True)
def weld(T0, absorptivity, dx, max_power, speed, radius, target, nsteps):
    nz, ny, nx = T0.shape
    T = T0.copy()
    H = RHO_C * T
    k = np.empty_like(T)
    hottest = T.copy()
    log = np.zeros((nsteps, 3))
    power = 0.5 * max_power
    x_beam, y_beam = 12 * dx, 0.5 * (ny - 1) * dx

    n = 0
    while n < nsteps:
        for z in range(nz):
            for y in range(ny):
                for x in range(nx):
                    k[z, y, x] = 11.0 + 0.012 * min(T[z, y, x], T_SOLIDUS)
                    if T[z, y, x] > T_LIQUIDUS:
                        k[z, y, x] *= 2.0  # stands in for convection in the pool
        dt = 0.9 * RHO_C * dx * dx / (6.0 * k.max())
        r = 0.5 * dt / (dx * dx)

        for z in range(1, nz - 1):
            for y in range(1, ny - 1):
                for x in range(1, nx - 1):
                    kc, tc = k[z, y, x], T[z, y, x]
                    H[z, y, x] += r * (
                        (kc + k[z, y, x + 1]) * (T[z, y, x + 1] - tc)
                        + (kc + k[z, y, x - 1]) * (T[z, y, x - 1] - tc)
                        + (kc + k[z, y + 1, x]) * (T[z, y + 1, x] - tc)
                        + (kc + k[z, y - 1, x]) * (T[z, y - 1, x] - tc)
                        + (kc + k[z + 1, y, x]) * (T[z + 1, y, x] - tc)
                        + (kc + k[z - 1, y, x]) * (T[z - 1, y, x] - tc)
                    )

        # top surface: the beam in, radiation and shielding gas out
        q0 = 2.0 * power / (np.pi * radius**2)
        for y in range(1, ny - 1):
            for x in range(1, nx - 1):
                d2 = (x * dx - x_beam) ** 2 + (y * dx - y_beam) ** 2
                q = absorptivity[y, x] * q0 * np.exp(-2.0 * d2 / radius**2)
                q -= 0.4 * SIGMA * (T[1, y, x] ** 4 - T_ROOM**4) + 80.0 * (T[1, y, x] - T_ROOM)
                H[1, y, x] += q * dt / dx

        for z in range(1, nz - 1):
            for y in range(1, ny - 1):
                for x in range(1, nx - 1):
                    T[z, y, x] = temperature(H[z, y, x])

        # ghost cells: insulated, but for the cooled backing plate
        T[0] = T[1]
        T[-1] = T_ROOM
        T[:, 0, :] = T[:, 1, :]
        T[:, -1, :] = T[:, -2, :]
        T[:, :, 0] = T[:, :, 1]
        T[:, :, -1] = T[:, :, -2]
        hottest = np.maximum(hottest, T)

        reading = T[1].max()
        power += 0.05 * max_power * (target - reading) / target
        power = min(max(power, 0.0), max_power)
        x_beam += speed * dt
        log[n, 0] = dt
        log[n, 1] = reading
        log[n, 2] = power
        n += 1

    penetration = np.zeros(nx)
    for z in range(1, nz - 1):
        for x in range(nx):
            if hottest[z, :, x].max() > T_LIQUIDUS:
                penetration[x] = z * dx
    return T, hottest, penetration, log


def make(rng):
    nz, ny, nx = 26, 50, 110
    T0 = np.full((nz, ny, nx), T_ROOM)
    absorptivity = 0.35 + 0.02 * rng.standard_normal((ny, nx))
    return T0, absorptivity, 5e-5, 500.0, 0.1, 3e-4, 2900.0, 200


def run(*args):
    return weld(*args)
