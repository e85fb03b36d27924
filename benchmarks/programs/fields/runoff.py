import numpy as np
from numba import njit, prange

# HBV-style daily rainfall-runoff per catchment: snow in elevation bands, soil, two stores, routing.

BAND_OFFSET = np.array([-400.0, -150.0, 100.0, 450.0, 900.0])  # m relative to the gauge
BAND_AREA = np.array([0.2, 0.3, 0.25, 0.15, 0.1])
LAPSE = 0.0065
MAX_LAG = 7


@njit
def snow_routine(pack, precip, temp, t_melt, ddf):
    water = 0.0
    for b in range(len(pack)):
        tb = temp - LAPSE * BAND_OFFSET[b]
        if tb < t_melt:
            pack[b] += precip
        else:
            melt = min(pack[b], ddf * (tb - t_melt))
            pack[b] -= melt
            water += BAND_AREA[b] * (precip + melt)
    return water


@njit
def soil_routine(sm, water, pet, fc, beta):
    recharge = 0.0
    if water > 0.0:
        nsub = int(water / 5.0) + 1
        for _ in range(nsub):
            part = water / nsub * min(sm / fc, 1.0) ** beta
            recharge += part
            sm += water / nsub - part
    aet = min(sm, pet * min(1.0, sm / (0.7 * fc)))
    return sm - aet, recharge


@njit
def unit_hydrograph(base):
    w = np.zeros(MAX_LAG)
    for k in range(MAX_LAG):
        w[k] = max(0.0, 1.0 - abs(2.0 * (k + 0.5) / base - 1.0))
    w /= w.sum()
    return w


@njit(parallel=True)
def hbv(precip, temp, pet, params):
    ndays, ncatch = precip.shape
    flow = np.empty((ndays, ncatch))
    storage = np.empty(ncatch)
    for c in prange(ncatch):
        t_melt, ddf, fc, beta, perc_max, k_fast, k_slow, base = params[c]
        pack = np.zeros(len(BAND_AREA))
        uh = unit_hydrograph(base)
        channel = np.zeros(MAX_LAG)
        sm, upper, lower = 0.5 * fc, 0.0, 20.0
        for d in range(ndays):
            water = snow_routine(pack, precip[d, c], temp[d, c], t_melt, ddf)
            sm, recharge = soil_routine(sm, water, pet[d], fc, beta)
            perc = min(perc_max, upper + recharge)
            upper += recharge - perc
            lower += perc
            q_fast, q_slow = k_fast * upper, k_slow * lower
            upper -= q_fast
            lower -= q_slow
            channel += (q_fast + q_slow) * uh
            flow[d, c] = channel[0]
            channel[:-1] = channel[1:]
            channel[-1] = 0.0
        storage[c] = sm + upper + lower + np.sum(pack * BAND_AREA) + channel.sum()
    return flow, storage


def make(rng):
    ndays, n = 3650, 240
    season = -np.cos(2 * np.pi * np.arange(ndays) / 365.25)
    precip = (rng.random((ndays, n)) < 0.4) * rng.gamma(0.8, 8.0, (ndays, n))
    temp = rng.uniform(4, 11, n) + 10 * season[:, None] + rng.normal(0, 3, (ndays, n))
    low = [-1.0, 2.0, 100.0, 1.0, 0.5, 0.1, 0.01, 1.5]
    high = [1.0, 5.0, 400.0, 4.0, 3.0, 0.4, 0.06, 7.0]
    return precip, temp, 1.6 + 1.4 * season, rng.uniform(low, high, (n, 8))


def run(precip, temp, pet, params):
    return hbv(precip, temp, pet, params)
