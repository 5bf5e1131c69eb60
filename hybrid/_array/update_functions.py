"""The optimizer steps of `contrib`, which take lists of arrays, and `rescale_grad` as a number or an array."""

from collections.abc import Callable, Sequence
from typing import Any

from hybrid._array.calls import Frontend
from hybrid._base.numbers import numeric_types

Arrays = Sequence[Any]
Numbers = Sequence[float]


def _interleaved(name: str, **lists: Arrays) -> list[Any]:
    if len({len(arrays) for arrays in lists.values()}) != 1:
        lengths = ", ".join(f"{len(arrays)} {kind}" for kind, arrays in lists.items())
        raise ValueError(f"{name} needs lists of one length, but got {lengths}")
    return [array for group in zip(*lists.values(), strict=True) for array in group]


def update_functions(frontend: Frontend) -> dict[str, Callable[..., Any]]:
    def call(operator: str, /, *inputs: Any, **keywords: Any) -> Any:
        return frontend.call(operator, *inputs, **{key: value for key, value in keywords.items() if value is not None})

    def scale(rescale_grad: Any) -> Any:
        is_number = isinstance(rescale_grad, numeric_types)
        return call("_full", shape=(1,), value=rescale_grad) if is_number else rescale_grad

    def adamw_update(
        weight: Any,
        grad: Any,
        mean: Any,
        var: Any,
        rescale_grad: Any,
        lr: float,
        eta: float,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        wd: float = 0,
        clip_gradient: float = -1,
        out: Any = None,
        name: str | None = None,
    ) -> Any:
        """`weight - eta * (lr * mean / (sqrt(var) + epsilon) + wd * weight)`, once `mean` and `var` are updated.

        Nothing changes if `rescale_grad` is 0 or not finite.
        """
        rates = {"lr": lr, "eta": eta, "beta1": beta1, "beta2": beta2, "epsilon": epsilon, "wd": wd}
        inputs = weight, grad, mean, var, scale(rescale_grad)
        return call("_adamw_update", *inputs, **rates, clip_gradient=clip_gradient, out=out, name=name)

    def mp_adamw_update(
        weight: Any,
        grad: Any,
        mean: Any,
        var: Any,
        weight32: Any,
        rescale_grad: Any,
        lr: float,
        eta: float,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        wd: float = 0,
        clip_gradient: float = -1,
        out: Any = None,
        name: str | None = None,
    ) -> Any:
        """`adamw_update` through the float32 copy `weight32`."""
        rates = {"lr": lr, "eta": eta, "beta1": beta1, "beta2": beta2, "epsilon": epsilon, "wd": wd}
        inputs = weight, grad, mean, var, weight32, scale(rescale_grad)
        return call("_mp_adamw_update", *inputs, **rates, clip_gradient=clip_gradient, out=out, name=name)

    def multi_adamw_update(
        weights: Arrays,
        grads: Arrays,
        mean: Arrays,
        var: Arrays,
        rescale_grad: Any,
        lrs: Numbers,
        wds: Numbers,
        etas: Numbers,
        out: Any = None,
        name: str | None = None,
        size: int = 0,
        **kwargs: Any,
    ) -> Any:
        """`adamw_update` of several weights, with its other arguments as keywords."""
        inputs = _interleaved("multi_adamw_update", weights=weights, grads=grads, mean=mean, var=var)
        rates = {"lrs": lrs, "wds": wds, "etas": etas, "num_weights": size or len(weights)}
        return call("_multi_adamw_update", *inputs, scale(rescale_grad), **rates, out=out, name=name, **kwargs)

    def multi_mp_adamw_update(
        weights: Arrays,
        grads: Arrays,
        mean: Arrays,
        var: Arrays,
        weights32: Arrays,
        rescale_grad: Any,
        lrs: Numbers,
        wds: Numbers,
        etas: Numbers,
        out: Any = None,
        name: str | None = None,
        size: int = 0,
        **kwargs: Any,
    ) -> Any:
        """`multi_adamw_update` through the float32 copies `weights32`."""
        lists = {"weights": weights, "grads": grads, "mean": mean, "var": var, "weights32": weights32}
        inputs = _interleaved("multi_mp_adamw_update", **lists)
        rates = {"lrs": lrs, "wds": wds, "etas": etas, "num_weights": size or len(weights)}
        return call("_multi_mp_adamw_update", *inputs, scale(rescale_grad), **rates, out=out, name=name, **kwargs)

    def multi_lamb_update(
        weights: Arrays,
        grads: Arrays,
        mean: Arrays,
        var: Arrays,
        step_count: Sequence[int],
        lrs: Numbers,
        wds: Numbers,
        out: Any = None,
        num_tensors: int = 0,
        **kwargs: Any,
    ) -> Any:
        """A step of LAMB for several weights. The keywords are those of `lamb_update_phase1` and `_phase2`."""
        inputs = _interleaved("multi_lamb_update", weights=weights, grads=grads, mean=mean, var=var)
        rates = {"step_count": step_count, "learning_rates": lrs, "wds": wds}
        return call("_multi_lamb_update", *inputs, **rates, num_tensors=num_tensors or len(weights), out=out, **kwargs)

    def multi_mp_lamb_update(
        weights: Arrays,
        grads: Arrays,
        mean: Arrays,
        var: Arrays,
        weights32: Arrays,
        step_count: Sequence[int],
        lrs: Numbers,
        wds: Numbers,
        out: Any = None,
        num_tensors: int = 0,
        **kwargs: Any,
    ) -> Any:
        """`multi_lamb_update` through the float32 copies `weights32`."""
        lists = {"weights": weights, "grads": grads, "mean": mean, "var": var, "weights32": weights32}
        inputs = _interleaved("multi_mp_lamb_update", **lists)
        rates = {"step_count": step_count, "learning_rates": lrs, "wds": wds}
        count = num_tensors or len(weights)
        return call("_multi_mp_lamb_update", *inputs, **rates, num_tensors=count, out=out, **kwargs)

    of_adamw = adamw_update, mp_adamw_update, multi_adamw_update, multi_mp_adamw_update
    return {function.__name__: function for function in (*of_adamw, multi_lamb_update, multi_mp_lamb_update)}
