"""Moving an activation's loud channels into the weights that read it, as in SmoothQuant (Xiao et al., 2022).

An activation has one scale for all its channels, and in a transformer a few of them are far larger than the rest.
"""

import numpy as np

from trtlab._graph.weights import Array
from trtlab._knowledge.quantization.qdq import FORMATS

#: How much of the difference between the channels moves into the weights.
_STRENGTHS = (0.35, 0.5, 0.65, 0.8)
#: Smoothing costs a Div, so it must take at least this share off the squared error.
_LEAST_GAIN = 0.2
_MOST_COLUMNS = 1024
#: The factors stay within this of their median, so that a dead channel, or FP16, breaks nothing.
_WIDEST = 100


def best_smoothing(rows: Array, peaks: Array, weight: Array) -> Array | None:
    """The factor for each channel that leaves the least error in ``rows @ weight``. None if it is not worth it."""
    weight_peaks = np.abs(weight).max(axis=1)
    columns = weight[:, :: -(-weight.shape[1] // _MOST_COLUMNS)]
    exact = rows @ columns

    def error(factors: Array) -> float:
        scaled = columns * factors[:, None]
        product = _rounded(rows / factors, (peaks / factors).max()) @ _rounded(scaled, np.abs(scaled).max(axis=0))
        return float(np.square(product - exact, dtype=np.float64).sum())

    best = min((_factors(peaks, weight_peaks, strength) for strength in _STRENGTHS), key=error)
    return best if error(best) < (1 - _LEAST_GAIN) * error(np.ones_like(peaks)) else None


def _factors(peaks: Array, weight_peaks: Array, strength: float) -> Array:
    factors = np.maximum(peaks, 1e-8) ** strength / np.maximum(weight_peaks, 1e-8) ** (1 - strength)
    return np.asarray((factors / np.median(factors)).clip(1 / _WIDEST, _WIDEST), np.float32)


def _rounded(values: Array, limit: Array) -> Array:
    step = np.maximum(limit, 1e-12) / FORMATS["int8"][0]
    return np.asarray(np.round(values / step) * step, np.float32)
