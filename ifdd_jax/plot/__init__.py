"""Pictures, as Matplotlib figures that have `savefig` and show in notebooks."""

from .curves import learning_curves
from .domains import animate, draw
from .features import feature_graph, value_map

__all__ = ["animate", "draw", "feature_graph", "learning_curves", "value_map"]
