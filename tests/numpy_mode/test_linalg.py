"""`np.linalg`, against NumPy. A loop is compiled even for an eager call, so the cases share a few shapes."""

import json

import numpy as onp
import pytest

from hybrid import MXNetError, autograd, gluon, np, sym
from numpy_checks import Expressions, check, check_gradients, check_sizes, draw, evaluate, generator, np_mode

__all__ = ["np_mode"]

ORDERS = ["None", "'fro'", "'nuc'", "0", "1", "-1", "2", "-2", "3", "0.5", "np.inf", "-np.inf"]
AXES = ["None", "-1, True", "(-1, -2)", "(0, -1), True"]
NORMS = [f"np.linalg.norm(a, {order}, {axes})" for order in ORDERS for axes in AXES]
SYMMETRIC = "np.einsum('...ij,...kj', a, a)"


def linalg(*calls):
    return [f"np.linalg.{call}" for call in calls]


def results(expression, *inputs, hybridize=False):
    block = Expressions(expression)
    block.hybridize(hybridize)
    return [x.asnumpy() for x in block(*map(np.array, inputs))[0]]


def gradient(expression, a):
    a = np.array(a)
    a.attach_grad()
    with autograd.record():
        (result,) = evaluate(expression, np, [a])
    result.backward()
    return a.grad.asnumpy()


@pytest.mark.parametrize("shape", [(), (0,), (4,), (3, 4), (0, 3), (2, 3, 2)])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_norms(shape, dtype):
    assert check(NORMS, draw(generator(shape), shape, dtype), hybridize=(shape, dtype) == ((4,), "float32"))


def test_a_norm_does_not_overflow_on_the_way():
    for order, size in ((None, 1e30), (400, 10), (-400, 1e-3)):
        (found,) = results(f"np.linalg.norm(a, {order})", onp.array([size, size], "float32"))
        assert found == pytest.approx(size * 2 ** (1 / (order or 2)))
    assert results("np.linalg.norm(a, '-inf')", [3, -2]) == [2]


def test_norms_have_gradients():
    a = draw(generator("norms"), (3, 4), "float64")
    vectors = [f"np.linalg.norm(a, {order}, 0)" for order in (None, 1, 3, -2, "np.inf")]
    check_gradients(vectors + linalg("norm(a, 'nuc')", "norm(a, -2)", "norm(a, 1)"), a, hybridize=False)
    for order in (2, 3, 0.5):
        assert gradient(f"np.linalg.norm(a, {order})", [0, 0]).tolist() == [0, 0]


OF_SQUARES = linalg("inv(a)", "det(a)", "slogdet(a)", "solve(a, b)", "solve(a, c)", f"cholesky({SYMMETRIC})")


def test_square_matrices_of_any_size():
    random = generator("squares")
    cases = [[draw(random, shape) for shape in ((2, n, n), (1, n, 2))] for n in (4, 3, 6)]
    check_sizes(linalg("det(a)", "solve(a, b)"), *cases)


def test_square_matrices_and_their_gradients():
    random = generator("gradients")
    arrays = [draw(random, shape, "float64") for shape in ((2, 3, 3), (1, 3, 2), (3,))]
    assert check([*OF_SQUARES, *linalg("matrix_power(a, -2)")], *arrays, hybridize=False) == 7
    check_gradients([", ".join(OF_SQUARES)], *arrays, hybridize=False)


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0)])
def test_empty_matrices(shape):
    spectra = linalg("eigh(a)", "eig(a)", "svd(a, False)", "pinv(a)", "qr(a)", "matrix_power(a, 0)")
    arrays = [onp.zeros(shape, "float32"), onp.zeros((1, 1, 0, 2), "float32"), onp.zeros(0, "float32")]
    assert check(OF_SQUARES + spectra, *arrays, hybridize=False) == 12


def test_tensors_and_stacks_of_vectors():
    random = generator("tensors")
    a, b = draw(random, (2, 3, 6), "float64"), draw(random, (2, 3), "int32")
    tensors = linalg("tensorinv(a)", "tensorsolve(a, b)", "tensorsolve(a.reshape(6, 2, 3), b, (0,))")
    assert check(tensors, a, b, hybridize=False) == 3
    (x,) = results("np.linalg.solve(a, b)", a[..., :3], b)
    onp.testing.assert_allclose(onp.einsum("bij,bj->bi", a[..., :3], x), b, atol=1e-12)


def test_a_singular_matrix_raises_or_gives_nan():
    # The second has equal rows, and 7 / 3 rounds.
    a = onp.array([onp.eye(3), [[3, 7, 1], [1, 2, 5], [3, 7, 1]]])
    for call in ("inv(a)", "cholesky(a)", "solve(a, a[0, 0])", "matrix_power(a, -1)"):
        with pytest.raises(np.linalg.LinAlgError):
            results(f"np.linalg.{call}", a)
    inverse, factor, det, sign, log = results(
        ", ".join(linalg("inv(a)", "cholesky(a)", "det(a)", "slogdet(a)")), a, hybridize=True
    )
    for found in (inverse, factor):
        onp.testing.assert_array_equal(found, [onp.eye(3), onp.full((3, 3), onp.nan)])
    assert (det.tolist(), sign.tolist(), log.tolist()) == ([1, 0], [1, 0], [0, -onp.inf])
    assert onp.isnan(results("np.linalg.inv(a)", a * onp.nan)).all()


def test_the_gradient_of_a_zero_determinant_is_the_cofactors():
    a = onp.array([[[3, 7, 1], [1, 2, 5], [3, 7, 1]], onp.eye(3, k=1)])
    wanted = [[onp.cross(rows[(at + 1) % 3], rows[(at + 2) % 3]) for at in range(3)] for rows in a]
    onp.testing.assert_allclose(gradient("np.linalg.det(a)", a), wanted, atol=1e-12)


def test_a_determinant_does_not_overflow_on_the_way():
    a = onp.array([onp.diag([1e200, 1e200, -1e-300]), onp.diag([2, 3, 7])])
    assert results("np.linalg.det(a)", a)[0].tolist() == [pytest.approx(-1e100), 42]


def test_an_ill_conditioned_system_has_a_small_residual():
    a = 1 / (onp.arange(12) + onp.arange(1, 13)[:, None])
    (x,) = results("np.linalg.solve(a, b)", a, b := a.sum(1))
    assert abs(a @ x - b).max() < 1e-14


@pytest.mark.parametrize("shape", [(2, 3, 3), (4, 2), (2, 4)])
def test_singular_values(shape):
    a = draw(generator(shape), shape, "float64")
    check(
        linalg("svd(a, compute_uv=False)", "pinv(a)", "pinv(a, 0.8)", "pinv(a, a[..., 0, 0] ** 2)"), a, hybridize=False
    )
    u, s, v = results("np.linalg.svd(a)", a)
    onp.testing.assert_allclose(u * s[..., None, :] @ v, a)
    longer = u.T if shape == (4, 2) else v
    assert (longer.max(-1) == abs(longer).max(-1)).all()
    check_gradients(linalg("svd(a)", "pinv(a)", "pinv(a, 0.8)"), a, hybridize=False)


def test_eigenvalues():
    a = draw(generator("eigen"), (2, 3, 3), "float64")
    nearly = f"{SYMMETRIC} + a / 9"
    calls = linalg(
        "eigvalsh(a)", "eigvalsh(a, 'U')", "eigh(a, 'U')[1] ** 2", f"eig({nearly})", "pinv(a, hermitian=True)"
    )
    assert check(calls, a) == len(calls)
    check_gradients(linalg(f"eigh({SYMMETRIC}, 'U')", f"eig({nearly})", f"eigvals({nearly})"), a, hybridize=False)
    a[0, 0, 0] = onp.nan
    assert [onp.isnan(x).tolist() for x in results("np.linalg.eigvalsh(a)", a)[0]] == [[True] * 3, [False] * 3]


@pytest.mark.parametrize("call", ["eigvalsh(a)", "eigvals(a)", "norm(a, 'nuc')"])
def test_equal_values_have_a_gradient(call):
    onp.testing.assert_allclose(gradient(f"np.linalg.{call}", onp.eye(3)), onp.eye(3))


def test_complex_eigenvalues_raise_unless_they_come_from_rounding():
    for hybridize in (False, True):
        with pytest.raises(np.linalg.LinAlgError, match="complex"):
            results("np.linalg.eigvals(a)", onp.array([[0.0, -1], [1, 0]]), hybridize=hybridize)
    values, vectors = results("np.linalg.eig(a)", onp.array([[1, -1e-17], [1e-17, 1]]))
    assert (values.tolist(), abs(onp.linalg.det(vectors))) == ([1, 1], pytest.approx(1))


def test_qr():
    random = generator("qr")
    tall, wide = draw(random, (2, 4, 2), "float64"), draw(random, (2, 3), "float64")
    assert (
        check(
            linalg("qr(a)", "qr(a * 1e200)[0]", "qr(a * 0)", "qr(a, 'complete')", "qr(b, 'r')"),
            tall,
            wide,
            hybridize=False,
        )
        == 5
    )
    check_gradients(linalg("qr(a)", "qr(b)", "qr(a, 'complete')[1]"), tall, wide, hybridize=False)
    with pytest.raises(MXNetError, match="no gradient"):
        gradient("np.linalg.qr(a, 'complete')[0]", tall)
    # Below the diagonal of a triangle, the gradient of Q is not zero.
    assert gradient("np.linalg.qr(a)[0][0, 1, 0]", onp.triu(tall))[0, 1, 0] == pytest.approx(1 / tall[0, 0, 0])


@pytest.mark.parametrize("dtype", ["float64", "int8", "bool"])
def test_powers_and_chains(dtype):
    random = generator("chains")
    a, b, c = (draw(random, shape, dtype) for shape in ((3, 3), (3, 2), (3,)))
    powers = [f"matrix_power(a, {n})" for n in (0, 1, 6)]
    chains = [f"multi_dot([{chain}])" for chain in ("a, b", "a, a, b", "c, a, a, b", "a, a, c", "c, a, c")]
    assert check(linalg(*powers, *chains), a, b, c, hybridize=dtype == "bool") == 8


def test_what_numpy_computes():
    a = draw(generator("handed over"), (4, 3))
    assert check(linalg("cond(a)", "matrix_rank(a)", "lstsq(a, a[:, 0], None)[0]"), a, hybridize=False) == 3
    with pytest.raises(MXNetError, match="no gradient"):
        gradient("np.linalg.lstsq(a, a)[0]", a)


@pytest.mark.parametrize(
    "call",
    [
        *(f"{name}(a)" for name in ("inv", "det", "slogdet", "cholesky", "eig", "eigh", "tensorinv")),
        *(f"{name}(a[0])" for name in ("inv", "det", "svd", "pinv", "qr")),
        *(
            "norm(a, 3)",
            "norm(a, 'max')",
            "norm(a, 'nuc', 0)",
            "norm(a, 1, (0, 0))",
            "norm(a[None], 1)",
            "norm(a[:0], -1, (1, 0))",
        ),
        *(
            "solve(a[:, :2], a[0])",
            "tensorsolve(a[:, :2], a[0])",
            "svd(a, True)",
            "qr(a, 'raw')",
            "eigh(a[:, :2], 'X')",
        ),
        *("matrix_power(a, 1)", "multi_dot([a])", "multi_dot([a, a[:1], a[0]])", "pinv(a, a)"),
    ],
)
def test_misfits_are_refused(call):
    with pytest.raises((MXNetError, ValueError)):
        results(f"np.linalg.{call}", onp.ones((2, 3)))


@pytest.mark.usefixtures("np_mode")
def test_a_file_holds_only_what_mxnet_takes(tmp_path):
    """That is no tall matrix for singular values, no float16, and no batch that broadcasts."""
    random = generator("files")
    arrays = [np.array(draw(random, *form)) for form in [((3, 2),), ((2, 3, 3),), ((3, 3), "float16")]]
    block = Expressions(", ".join(linalg("svd(a)", "norm(a, 2)", "qr(a)", "solve(b, a[:, 0])", "eigvalsh(c)")))
    block.hybridize()
    (wanted,) = block(*arrays)
    block.export(stem := str(tmp_path / "linalg"))
    loaded = gluon.SymbolBlock.imports(f"{stem}-symbol.json", ["data0", "data1", "data2"])
    for got, value in zip(loaded(*arrays), wanted, strict=True):
        onp.testing.assert_allclose(got.asnumpy(), value.asnumpy(), 1e-4, 1e-5, strict=True)
    nodes = json.loads((tmp_path / "linalg-symbol.json").read_text())["nodes"]
    feeding = {node["op"]: nodes[node["inputs"][0][0]]["op"] for node in nodes if node["inputs"]}
    assert [feeding[f"_npi_{name}"] for name in ("svd", "solve", "eigvalsh")] == ["SwapAxis", "broadcast_add", "Cast"]


@pytest.mark.usefixtures("np_mode")
def test_the_determinant_in_mxnets_file_has_no_axes():
    nodes = [{"op": "null", "name": "a", "inputs": []}, {"op": "_linalg_det", "name": "det", "inputs": [[0, 0, 0]]}]
    attrs = {"mxnet_version": ["int", 10901], "is_np_shape": ["int", 1]}
    graph = sym.load_json(json.dumps({"nodes": nodes, "arg_nodes": [0], "heads": [[1, 0, 0]], "attrs": attrs}))
    assert graph.infer_shape(a=(3, 3))[1] == [()]
