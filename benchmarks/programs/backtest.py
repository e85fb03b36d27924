import numpy as np
from numba import njit, prange

# A (days, assets) price panel with gaps: rolling statistics, a sector-neutral signal, and positions
# with stops.


@njit(parallel=True)
def log_returns(price):
    out = np.full(price.shape, np.nan)
    out[1:] = np.log(price[1:] / price[:-1])
    return out


@njit
def rolling_z_1d(x, window, out):
    s = s2 = 0.0
    n = 0
    for t in range(len(x)):
        if not np.isnan(x[t]):
            s += x[t]
            s2 += x[t] ** 2
            n += 1
        if t >= window and not np.isnan(x[t - window]):
            s -= x[t - window]
            s2 -= x[t - window] ** 2
            n -= 1
        if n > window // 2:
            mean = s / n
            out[t] = (x[t] - mean) / np.sqrt(s2 / n - mean * mean + 1e-12)
        else:
            out[t] = np.nan


@njit(parallel=True)
def rolling_z(price, window):
    out = np.empty_like(price)
    for a in prange(price.shape[1]):
        rolling_z_1d(price[:, a], window, out[:, a])
    return out


@njit(parallel=True)
def ewm_vol(ret, alpha):
    out = np.empty_like(ret)
    for a in prange(ret.shape[1]):
        var = 1e-4
        for t in range(ret.shape[0]):
            if not np.isnan(ret[t, a]):
                var += alpha * (ret[t, a] ** 2 - var)
            out[t, a] = np.sqrt(var)
    return out


@njit(parallel=True)
def rolling_high(price, window):
    out = np.full(price.shape, np.nan)
    for a in prange(price.shape[1]):
        for t in range(window, price.shape[0]):
            out[t, a] = np.nanmax(price[t - window : t, a])
    return out


@njit(parallel=True)
def demean_by_group(z, group, groups):
    out = np.empty_like(z)
    for t in prange(z.shape[0]):
        total, count = np.zeros(groups), np.zeros(groups, np.int64)
        for a in range(z.shape[1]):
            if not np.isnan(z[t, a]):
                total[group[a]] += z[t, a]
                count[group[a]] += 1
        for a in range(z.shape[1]):
            out[t, a] = z[t, a] - total[group[a]] / max(count[group[a]], 1)
    return out


@njit(parallel=True)
def trade(price, ret, signal, vol, high, cost):
    days, assets = price.shape
    pnl = np.zeros((days, assets))
    for a in prange(assets):
        position = 0.0
        for t in range(days):
            if np.isnan(ret[t, a]) or np.isnan(signal[t, a]):
                continue
            gain = position * ret[t, a]
            target = position
            if position > 0 and price[t, a] < 0.9 * high[t, a]:
                target = 0.0
            elif position == 0 and abs(signal[t, a]) > 1.5:
                target = -np.sign(signal[t, a]) * 0.01 / vol[t, a]
            elif position * signal[t, a] > 0:
                target = 0.0
            pnl[t, a] = gain - cost * abs(target - position)
            position = target
    return pnl


@njit
def statistics(pnl):
    daily = pnl.sum(axis=1)
    equity = np.cumsum(daily)
    peak = drawdown = 0.0
    for e in equity:
        peak = max(peak, e)
        drawdown = max(drawdown, peak - e)
    return equity, daily.mean() / daily.std() * np.sqrt(252), drawdown


def make(rng):
    price = 100 * np.exp(np.cumsum(0.02 * rng.standard_normal((2500, 500)), axis=0))
    price[rng.random(price.shape) < 0.01] = np.nan
    return price, rng.integers(0, 11, 500)


def run(price, sector):
    ret = log_returns(price)
    signal = demean_by_group(rolling_z(price, 60), sector, 11)
    return statistics(trade(price, ret, signal, ewm_vol(ret, 0.06), rolling_high(price, 20), 5e-4))
