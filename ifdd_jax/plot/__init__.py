"""Pictures, as Matplotlib figures that have `savefig` and show in notebooks."""

from .curves import learning_curves
from .domains import animate, draw
from .features import feature_graph, value_map
from .models import dependencies
from .trees import decision_tree

__all__ = [
    "animate",
    "decision_tree",
    "dependencies",
    "draw",
    "feature_graph",
    "learning_curves",
    "value_map",
]
