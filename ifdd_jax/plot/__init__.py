"""Pictures, as Matplotlib figures that have `savefig` and show in notebooks."""

import importlib
from typing import TYPE_CHECKING

_HOMES = {
    "animate": "domains",
    "decision_tree": "trees",
    "draw": "domains",
    "feature_graph": "features",
    "learning_curves": "curves",
    "value_map": "features",
}
__all__ = ["animate", "decision_tree", "draw", "feature_graph", "learning_curves", "value_map"]

if TYPE_CHECKING:
    from .curves import learning_curves
    from .domains import animate, draw
    from .features import feature_graph, value_map
    from .trees import decision_tree
else:

    def __getattr__(name: str) -> object:
        """Names load on first use, so that curves can be drawn without JAX."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
