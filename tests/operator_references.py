"""Operators written as plain loops over NumPy arrays, to compare with."""

import math

import numpy as np


def softmax(x, axis=-1):
    grown = np.exp(x - x.max(axis, keepdims=True))
    return grown / grown.sum(axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def assigned(target, key, value):
    target = target.copy()
    target[key] = value
    return target


def windows(x, size, stride=1, pad=0, dilate=1, fill=0):
    """`(batch, channels, rows, columns, size, size)`."""
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    span = (size - 1) * dilate + 1
    return np.lib.stride_tricks.sliding_window_view(x, (span, span), (2, 3))[
        :, :, ::stride, ::stride, ::dilate, ::dilate
    ]


def convolution(x, weight, groups=1, **geometry):
    pairs = zip(np.split(windows(x, weight.shape[2], **geometry), groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,fcij->nfhw", *pair) for pair in pairs], 1)


def deconvolution(x, weight, stride, pad):
    size = weight.shape[2]
    result = np.zeros((len(x), weight.shape[1], *((n - 1) * stride + size for n in x.shape[2:])))
    for i, j in np.ndindex(x.shape[2:]):
        patch = np.einsum("nc,cfij->nfij", x[:, :, i, j], weight)
        result[:, :, i * stride : i * stride + size, j * stride : j * stride + size] += patch
    return result[:, :, pad : -pad or None, pad : -pad or None]


def bilinear(image, y, x):
    """The channels of `image` at one point, with zeros outside."""
    rows, columns = (np.maximum(1 - abs(np.arange(n) - at), 0) for n, at in zip(image.shape[1:], (y, x), strict=True))
    return image @ columns @ rows


def clamped(image, y, x):
    return bilinear(image, np.clip(y, 0, image.shape[1] - 1), np.clip(x, 0, image.shape[2] - 1))


def resize(x, height, width):
    rows, columns = np.linspace(0, x.shape[2] - 1, height), np.linspace(0, x.shape[3] - 1, width)
    return np.moveaxis([[[bilinear(image, i, j) for j in columns] for i in rows] for image in x], -1, 1)


def sampler(data, grid):
    x, y = (grid[:, 0] + 1) * (data.shape[3] - 1) / 2, (grid[:, 1] + 1) * (data.shape[2] - 1) / 2
    found = [bilinear(data[at[0]], y[at], x[at]) for at in np.ndindex(x.shape)]
    return np.moveaxis(np.reshape(found, (*x.shape, -1)), -1, 1)


def affine_grid(matrices, height, width):
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    return np.einsum("nij,jhw->nihw", matrices.reshape(-1, 2, 3), np.stack([x, y, np.ones_like(x)]))


def deformable(data, offset, weight, mask=None):
    """Stride 1, a padding of 1, and as many deformable groups as `offset` has."""
    (batch, channels, height, width), size = data.shape, weight.shape[2]
    shifts = offset.reshape(batch, -1, size, size, 2, *offset.shape[2:])
    groups = data.reshape(batch, shifts.shape[1], -1, height, width)
    taps = np.zeros((*groups.shape[:3], size, size, *offset.shape[2:]))
    for n, group, i, j, row, column in np.ndindex(shifts[:, :, :, :, 0].shape):
        y, x = shifts[n, group, i, j, :, row, column] + np.array([row + i - 1, column + j - 1])
        if mask is not None:
            value = bilinear(groups[n, group], y, x) * mask[n, (group * size + i) * size + j, row, column]
        else:
            value = clamped(groups[n, group], y, x) * (0 <= y < height and 0 <= x < width)
        taps[n, group, :, i, j, row, column] = value
    return np.einsum("ncijhw,fcij->nfhw", taps.reshape(batch, channels, *taps.shape[3:]), weight)


def correlation(a, b, size, reach, stride1, stride2, pad, compare):
    a, b = (np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]) for x in (a, b))
    shifts = [shift for shift in range(-reach, reach + 1) if shift % stride2 == 0]
    rows, columns = (range(reach, n - reach - size + 1, stride1) for n in a.shape[2:])

    def score(y, x, dy, dx):
        patches = a[:, :, y : y + size, x : x + size], b[:, :, y + dy : y + dy + size, x + dx : x + dx + size]
        return compare(*patches).mean((1, 2, 3))

    return np.moveaxis(
        [[[score(y, x, dy, dx) for x in columns] for y in rows] for dy in shifts for dx in shifts], -1, 0
    )


def _over_bins(data, rois, size, pool):
    found = [[[pool(data[int(roi[0])], roi[1:], i, j) for j in range(size)] for i in range(size)] for roi in rois]
    return np.moveaxis(found, -1, 1)


def _pixels(low, step, number):
    return slice(max(math.floor(low + number * step), 0), max(math.ceil(low + (number + 1) * step), 0))


def roi_align(data, rois, size, scale, samples=None):
    def pool(image, box, i, j):
        low, step = box[:2] * scale, np.maximum((box[2:] - box[:2]) * scale, 1) / size
        counts = [samples or math.ceil(length) for length in step]
        xs, ys = (low[k] + step[k] * (at + (np.arange(counts[k]) + 0.5) / counts[k]) for k, at in enumerate((j, i)))
        height, width = image.shape[1:]
        return np.mean([clamped(image, y, x) * (-1 <= y <= height and -1 <= x <= width) for y in ys for x in xs], 0)

    return _over_bins(data, rois, size, pool)


def roi_pooling(data, rois, size):
    def pool(image, box, i, j):
        left, top, right, bottom = np.round(box)
        part = image[:, _pixels(top, (bottom - top + 1) / size, i), _pixels(left, (right - left + 1) / size, j)]
        return part.max((1, 2)) if part.size else np.zeros(len(image))

    return _over_bins(data, rois, size, pool)


def position_sensitive(data, rois, size, groups, scale):
    def pool(image, box, i, j):
        left, top, right, bottom = (np.round(box) + np.array([0, 0, 1, 1])) * scale
        own = image.reshape(-1, groups, groups, *image.shape[1:])[:, i * groups // size, j * groups // size]
        part = own[:, _pixels(top, (bottom - top) / size, i), _pixels(left, (right - left) / size, j)]
        return part.mean((1, 2)) if part.size else np.zeros(len(own))

    return _over_bins(data, rois, size, pool)


def iou(a, b):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def nms(batch, threshold, by_class=False, topk=None, least=0):
    result = np.full_like(batch, -1)
    for rows, target in zip(batch, result, strict=True):
        kept = []
        for row in sorted(rows[rows[:, 1] > least], key=lambda row: -row[1])[:topk]:
            if all(iou(row[2:], other[2:]) <= threshold or (by_class and row[0] != other[0]) for other in kept):
                target[len(kept)] = row
                kept.append(row)
    return result


def recurrent(mode, data, flat, *states, directions=1):
    """The outputs and the last states of stacked layers."""
    size, gates, position = states[0].shape[2], {"lstm": 4, "gru": 3}.get(mode, 1), 0
    states = [state.copy() for state in states]
    biases = flat[-len(states[0]) * 2 * gates * size :].reshape(-1, 2, gates * size)
    for layer in range(len(states[0]) // directions):
        outputs = np.zeros((*data.shape[:2], directions, size))
        for direction in range(directions):
            unit, weights = layer * directions + direction, []
            for width in data.shape[2], size:
                weights.append(flat[position : position + gates * size * width].reshape(-1, width))
                position += weights[-1].size
            for step in range(len(data))[:: -1 if direction else 1]:
                h = states[0][unit]
                fed = np.split(data[step] @ weights[0].T + biases[unit, 0], gates, 1)
                back = np.split(h @ weights[1].T + biases[unit, 1], gates, 1)
                total = np.add(fed, back)
                if mode == "lstm":
                    states[1][unit] = sigmoid(total[1]) * states[1][unit] + sigmoid(total[0]) * np.tanh(total[2])
                    h[:] = sigmoid(total[3]) * np.tanh(states[1][unit])
                elif mode == "gru":
                    h += (1 - sigmoid(total[1])) * (np.tanh(fed[2] + sigmoid(total[0]) * back[2]) - h)
                else:
                    h[:] = np.tanh(total[0]) if mode == "rnn_tanh" else np.maximum(total[0], 0)
                outputs[step, :, direction] = h
        data = outputs.reshape(*data.shape[:2], -1)
    return [data, *states]


def ctc(scores, labels):
    """Sums over every path. The blank is 0, which also pads the labels."""
    chances, totals = softmax(scores), np.zeros(len(labels))
    for path in np.ndindex((scores.shape[2],) * len(scores)):
        spelled = [now for now, before in zip(path, (0, *path), strict=False) if now not in (0, before)]
        for n, label in enumerate(labels):
            totals[n] += chances[range(len(path)), n, path].prod() * (spelled == label[label > 0].tolist())
    return -np.log(totals)


def attention(projections, heads, parts):
    """The `parts` of interleaved projections, each `(batch * heads, steps, width)`."""
    return projections.reshape(len(projections), projections.shape[1] * heads, parts, -1).transpose(2, 1, 0, 3)


def rotated(x, positions, base=10000, interleaved=False):
    """Pairs of features as complex numbers. `positions` broadcast against all axes of `x` but the last."""
    pairs = x.shape[-1] // 2
    real, imaginary = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :pairs], np.s_[..., pairs:])
    turned = (x[real] + 1j * x[imaginary]) * np.exp(1j * positions[..., None] * base ** (-np.arange(pairs) / pairs))
    result = np.empty(x.shape)
    result[real], result[imaginary] = turned.real, turned.imag
    return result


def attend(query, key, value, heads=1, key_heads=None, causal=False, scale=None, mask=None, valid_length=None):
    """One query of one head at a time."""
    key_heads = key_heads or heads
    q, k, v = (x.reshape(*x.shape[:2], n, -1) for x, n in ((query, heads), (key, key_heads), (value, key_heads)))
    result = np.zeros((*q.shape[:3], v.shape[3]))
    allowed = np.ones((len(q), heads, q.shape[1], k.shape[1]), bool)
    if mask is not None:
        allowed &= (mask[:, None] if mask.ndim == 3 else mask) != 0
    for sample, place, head in np.ndindex(q.shape[:3]):
        seen = np.flatnonzero(allowed[sample, head, place])
        seen = seen[seen <= place] if causal else seen
        seen = seen if valid_length is None else seen[seen < valid_length[sample]]
        shared = head // (heads // key_heads)
        scores = k[sample, seen, shared] @ q[sample, place, head] * (q.shape[3] ** -0.5 if scale is None else scale)
        weights = np.exp(scores - scores.max(initial=-np.inf))
        result[sample, place, head] = weights @ v[sample, seen, shared] / (weights.sum() or 1)
    return result.reshape(*q.shape[:2], -1)


def hawkes(base, alpha, beta, state, lags, marks, lengths, ends):
    likelihoods, states = [], []
    for row in range(len(base)):
        length = int(lengths[row])
        times, kinds = np.cumsum(lags[row])[:length], marks[row, :length].astype(int)

        def memory(now, count, row=row, times=times, kinds=kinds):
            decayed = np.exp(-beta[kinds[:count]] * (now - times[:count]))
            return state[row] * np.exp(-beta * now) + np.bincount(kinds[:count], decayed, len(beta))

        rates = [(base[row] + alpha * beta * memory(times[at], at))[kinds[at]] for at in range(length)]
        expected = (base[row] * ends[row] + alpha * state[row] * (1 - np.exp(-beta * ends[row]))).sum()
        expected += (alpha[kinds] * (1 - np.exp(-beta[kinds] * (ends[row] - times)))).sum()
        likelihoods.append(np.log(rates).sum() - expected)
        states.append(memory(ends[row], length))
    return np.array(likelihoods), np.array(states)
