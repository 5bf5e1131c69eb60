"""Expressions for the functions that move or select elements. Each is tried on inputs of any rank."""

SHAPES = """np.reshape(a, -1); np.reshape(a, (1, -1), "F"); a.reshape(a.shape[::-1], order="F"); np.ravel(a, "F"); a.T
a.flatten("F"); np.transpose(a, (1, -1, 0)); a.transpose(1, 0); a.transpose(); a.swapaxes(0, -1); np.moveaxis(a, 0, -1)
np.moveaxis(a, (0, 1), (-1, 0)); np.rollaxis(a, -1); np.rollaxis(a, 0, 2); np.rollaxis(a, 0, -1); np.expand_dims(a, -1)
np.expand_dims(a, (0, -1)); np.squeeze(a); a[None].squeeze(0); np.squeeze(a, ()); np.atleast_1d(a); np.atleast_2d(a, a)
np.atleast_3d(a); np.broadcast_to(a, (2, *a.shape)); np.broadcast_arrays(a, a[..., None]); np.tile(a, 2)
np.tile(a, (2, 1, 1, 3)); np.tile(a, (0, 1)); np.tile(a, ()); a.repeat(2); np.repeat(a, 3, -1); np.repeat(a, 0, 0)
np.repeat(a, [2], 0); np.repeat(a, [2, 0, 1], 0); np.resize(a, (2, 7)); np.resize(a, 1); np.resize(a, ()); np.flip(a)
np.flip(a, (0, -1)); np.flip(a, ()); np.flipud(a); np.fliplr(a); np.rot90(a); np.rot90(a, 2, (-1, 0)); np.rot90(a, -1)
np.rot90(a, 4); np.roll(a, 1); np.roll(a, -7, -1); np.roll(a, (1, 2), (0, -1)); np.roll(a, (1, 2), 0)
np.roll(a, 1, (0, 1)); np.meshgrid(a, a[..., None][:1]); np.meshgrid(a, a, a, indexing="ij", sparse=True)"""

BORDERS = """np.pad(a, 1); np.pad(a, (2, 0), constant_values=1); np.pad(a, ((1, 2), (0, 1)), constant_values=(1, 2))
np.pad(a, [[1], [2]], constant_values=((1, 0), (2, 3))); np.pad(a, (1, 2), "edge"); np.pad(a, 1, "reflect")
np.pad(a, (7, 3), "reflect"); np.pad(a, (2, 7), "symmetric"); np.pad(a, (6, 1), "wrap"); np.pad(a, (1, 2), "maximum")
np.pad(a, (0, 1), "minimum"); np.tril(a); np.tril(a, -1); np.triu(a, 1); np.diag(a); np.diag(a, -1); np.diag(a, 7)
np.diagflat(a, 1); a.diagonal(); np.diagonal(a, 1, -1, 0); np.diagonal(a, -9); np.diag_indices_from(a)"""

JOINS = """np.concatenate([a, b, a]); np.concatenate((a, b), -1); np.concatenate([a, b], None); np.concatenate([a])
np.stack([a, b]); np.stack([a, b], -1); np.vstack([a, b]); np.hstack([a, b]); np.dstack([a, b]); np.column_stack([a, b])
np.append(a, b); np.append(a, b, -1)"""

CUTS = """np.split(a, 1); np.split(a, 2, -1); np.split(a, [1, 2]); np.split(a, [2, 1, -1, 9], -1); np.split(a, [])
np.array_split(a, 2); np.array_split(a, 4, -1); np.hsplit(a, [1]); np.hsplit(a, 3); np.vsplit(a, [1]); np.dsplit(a, [1])
np.insert(a, 1, 1); np.insert(a, -1, a[..., 0], -1); np.insert(a, 0, [1, 0]); np.insert(a, [1], a, 0)
np.insert(a, [2, 0, -1, 2], [1, 0, 1, 1]); np.insert(a, slice(None, None, -1), a, 0); np.insert(a, [], 1)
np.insert(a, slice(1, None, 2), 1, -1); np.delete(a, 0); np.delete(a, -2, -1); np.delete(a, slice(1, None), 0)
np.delete(a, slice(1, -1, 3)); np.delete(a, slice(None, None, -2), -1); np.delete(a, slice(5, 1))"""

TAKES = """np.take(a, 0); np.take(a, -1, -1); a.take([[1, -1], [0, 0]], 0); np.take(a, [9, -9], -1, mode="clip")
np.take(a, [9, -9], mode="wrap"); np.take(a, [], 0); np.take_along_axis(a, (a > 0) * 1 - 1, 0)
np.take_along_axis(a[:1], (a > 0) * -1, -1); np.unravel_index((a > 0) * 7, (2, 3, 4))
np.unravel_index((a > 0) * 7, (3, 4), "F")"""

BY_DATA = """np.nonzero(a); np.argwhere(a); np.flatnonzero(a); np.compress([0, 1], a, -1); np.extract(a > 0, a)
np.compress(a.ravel() > 1, a); np.unique(a); np.unique(a.ravel(), True, True, True); np.delete(a, [0, -1, 0], 0)
np.unique(a, return_counts=True, axis=-1); np.delete(a, a.ravel() > 0); np.repeat(a, (a.ravel() > 0) * 2)"""

INDEXES = """a[()]; a[...]; a[None]; a[0]; a[-1, ..., None]; a[1:, ::-2]; a[..., 5:]; a[:, None, -1]; a[[0, -1]]
a[:, [[0], [1]], [1, 0]]; a[0, :, [1, 1]]; a[[0], ..., [-1]]; a[(a.sum() > 0) * 1]; a[(a > 0) * 1]
a[..., (a > 0) * -1]; a[None, [1, 0], None, 0]; a[[True, False, True]]; a[False]; a[[]]"""

MASKS = """a[a > 0]; a[a.sum() > 0]; a[a[..., 0] > 0]; a[:, a[0] > 0]; a[a[:, 0, 0] > 0, 1:, 0]
a[..., None][a > 0, [0]]; a[None, a.sum() > 0, ..., 0]"""


def expressions(*texts):
    return [part.strip() for text in texts for line in text.splitlines() for part in line.split(";")]
