"""The state operators in NumPy, in double precision, written from their schemas."""

import numpy as np


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -np.float64(x)))


def softplus(x):
    return np.logaddexp(0, np.float64(x))


def unit(x):
    length = np.linalg.norm(np.float64(x), axis=-1, keepdims=True)
    return np.float64(x) / np.where(length == 0, 1, length)


def linear_attention(q, k, v, state, decay=None, beta=None):
    """One sequence, without the scale. Tokens come first; the state is [heads, k, v]."""
    q, k, v, state = (np.float64(x) for x in (q, k, v, state))
    heads = max(q.shape[1], v.shape[1])
    q, k = q.repeat(heads // q.shape[1], 1), k.repeat(v.shape[1] // k.shape[1], 1)
    y = np.empty((len(q), heads, v.shape[2]))
    for t in range(len(q)):
        if decay is not None:
            state = state * np.exp(np.float64(decay[t])).reshape(len(state), -1, 1)
        change = v[t]
        if beta is not None:
            change = np.float64(beta[t])[:, None] * (change - np.einsum("hk,hkv->hv", k[t], state))
        state = state + k[t][:, :, None] * change[:, None, :]
        y[t] = np.einsum("hk,hkv->hv", q[t], state.repeat(heads // len(state), 0))
    return y, state


def causal_conv(x, weight, bias, past, dilation=1, silu=False):
    """x is [..., channels, tokens]."""
    line, tokens = np.concatenate([np.float64(past), np.float64(x)], -1), x.shape[-1]
    y = np.zeros(x.shape) + (0 if bias is None else np.float64(bias)[:, None])
    for tap in range(weight.shape[2]):
        y += np.float64(weight[:, :, tap]) * line[..., tap * dilation :][..., :tokens]
    return y * sigmoid(y) if silu else y, line[..., tokens:]


def gated_norm(x, scale, gate, epsilon, silu=True):
    groups = np.float64(x).reshape(-1, len(scale))
    groups = groups / np.sqrt((groups**2).mean(-1, keepdims=True) + epsilon) * np.float64(scale)
    return groups.reshape(x.shape) * sigmoid(gate) * (np.float64(gate) if silu else 1)
