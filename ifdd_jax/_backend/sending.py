"""Pickling a user's simulator for another process, or naming what stands in the way."""

import contextlib
import inspect
import io

import cloudpickle


class _Packer(cloudpickle.Pickler):
    """It notes the objects that it meets. After a failure, the last one is the cause."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.met: list[object] = []

    def reducer_override(self, thing: object) -> object:
        self.met.append(thing)
        return super().reducer_override(thing)


def _named(holder: object) -> dict[str, object]:
    """What a function, a class or an instance refers to, by name."""
    if inspect.isfunction(holder):
        found = dict(holder.__globals__) if holder.__module__ == "__main__" else {}
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has no value yet.
                found[name] = cell.cell_contents
        return found
    owner = holder if isinstance(holder, type) else type(holder)
    return {f"{owner.__name__}.{name}": x for name, x in getattr(holder, "__dict__", {}).items()}


def _holds(value: object, thing: object) -> bool:
    items = value.values() if isinstance(value, dict) else value
    inside = items if isinstance(value, dict | list | tuple | set) else ()
    return value is thing or any(item is thing for item in inside)  # type: ignore[attr-defined]


def packed(thing: object) -> bytes:
    packer = _Packer(file := io.BytesIO())
    try:
        packer.dump(thing)
    except Exception as error:
        *holders, cause = packer.met
        names = (
            name
            for holder in reversed(holders)
            for name, value in _named(holder).items()
            if _holds(value, cause)
        )
        raise ValueError(
            f"{next(names, 'a part of the simulator')} cannot be sent to a worker, because of a "
            f"{type(cause).__name__} ({error}); give from_gymnasium a function that builds the "
            "environment with its own, or leave workers out"
        ) from None
    return file.getvalue()
