"""An optimizer and its schedule as plain values, and back. No class is ever imported or called on a file's word."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from hybrid import lr_scheduler
from hybrid._array import trees
from hybrid.optimizer._base import Optimizer

# These belong to the running program, not to its progress.
_LEFT_OUT = ("param_dict", "sym_info")
_SCHEDULES: dict[str, Callable[[], object]] = {
    "FactorScheduler": lambda: lr_scheduler.FactorScheduler(1),
    "MultiFactorScheduler": lambda: lr_scheduler.MultiFactorScheduler([1]),
    "PolyScheduler": lambda: lr_scheduler.PolyScheduler(1),
    "CosineScheduler": lambda: lr_scheduler.CosineScheduler(1),
}

Changes = list[tuple[object, dict[str, Any]]]


def _is_schedule(name: str, value: object) -> bool:
    return isinstance(value, lr_scheduler.LRScheduler) or (name == "lr_scheduler" and value is not None)


def snapshot(owner: object) -> dict[str, Any]:
    """The attributes that are data, and those of the schedules among them. Functions and the like are left out."""
    values, schedules = {}, {}
    for name, value in getattr(owner, "__dict__", {}).items():
        if _is_schedule(name, value):
            schedules[name] = snapshot(value)
        elif isinstance(value, list | tuple) and value and all(_is_schedule("", part) for part in value):
            schedules[name] = [snapshot(part) for part in value]  # type: ignore[assignment]
        elif name not in _LEFT_OUT and trees.can_save(value):
            values[name] = value
    return {"class": type(owner).__name__, "values": values, "schedules": schedules}


def _kind(value: object) -> type:
    return Real if isinstance(value, Real) else list if isinstance(value, tuple) else type(value)


def _plan(owner: object, saved: Any, changes: Changes) -> None:
    match saved:
        case {"class": str(name), "values": dict(values), "schedules": dict(schedules)}:
            if name != type(owner).__name__:
                raise ValueError(f"it was saved with {name}, but there is {type(owner).__name__} in its place")
        case _:
            raise ValueError("its optimizer is damaged")
    for key, value in values.items():
        current = getattr(owner, key, None) if isinstance(key, str) else None
        if not isinstance(key, str) or key in _LEFT_OUT or key.startswith("__"):
            raise ValueError(f"{name} has no attribute {key!r}")
        if isinstance(current, Real | dict) and value is not None and _kind(current) is not _kind(value):
            changeable = not type(owner).__module__.startswith("hybrid.")
        else:
            changeable = not callable(getattr(type(owner), key, None))
        if not changeable:
            raise ValueError(f"{name}.{key} cannot be {value!r:.100}")
    values = dict(values)
    for key, schedule in schedules.items():
        current = getattr(owner, str(key), None)
        if isinstance(schedule, list) and isinstance(current, list | tuple) and len(current) == len(schedule):
            for part, saved_part in zip(current, schedule, strict=True):
                _plan(part, saved_part, changes)
            continue
        kind = str(schedule.get("class")) if isinstance(schedule, dict) else ""
        if kind in _SCHEDULES and kind != type(current).__name__ and key == "lr_scheduler":
            values[key] = current = _SCHEDULES[kind]()
        if not _is_schedule(key, current):
            raise ValueError(f"it was saved with the schedule {kind}; give the optimizer one before loading")
        _plan(current, schedule, changes)
    changes.append((owner, values))


def plan_restore(optimizer: Optimizer, saved: Any) -> Callable[[], None]:
    """Check `saved` against the optimizer, raising ValueError, and return the function that restores it."""
    changes: Changes = []
    _plan(optimizer, saved, changes)
    counts = saved["values"].get("_index_update_count")
    if not isinstance(counts, dict) or not all(isinstance(count, Real) and count >= 0 for count in counts.values()):  # type: ignore[operator]
        raise ValueError("its update counts are damaged")

    def commit() -> None:
        for owner, values in changes:
            if values:
                vars(owner).update(values)

    return commit
