"""Pictures of runs. Each function returns a matplotlib figure, and none opens a window."""

from mfjax.plots.choices import policy, values
from mfjax.plots.curves import learning_curves, safety
from mfjax.plots.files import save_all
from mfjax.plots.flows import animation, fleet, population
from mfjax.plots.noise import noise_paths
