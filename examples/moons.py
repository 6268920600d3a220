"""The rotated moons: where each route puts its decision boundary.

Usage: python examples/moons.py moons.png
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from edgeda.core.outputs import staged
from edgeda.toolkit.datasets import rotated_moons
from edgeda.toolkit.estimator import AdaptiveClassifier


def draw(steps: int = 3000) -> Figure:
    source, middle, target = (rotated_moons(angle, seed=angle) for angle in (0, 30, 60))
    test = rotated_moons(60, 1000, seed=1060)
    across, up = np.meshgrid(*[np.linspace(-2, 2, 200)] * 2)
    figure = Figure(figsize=(14, 3.8), layout="constrained")
    routes = {"source-only": [], "dann": [], "step-by-step": [middle], "two-stage": [middle]}
    settings = f"paper,steps={steps},batch=34,learning_rate=0.005,holdout=0"
    for axes, (route, via) in zip(figure.subplots(1, 4), routes.items(), strict=True):
        model = AdaptiveClassifier(f"{route}:{settings}")
        model.fit(source.windows.x, source.y, target.windows.x, [it.windows.x for it in via])
        chance = model.predict_proba(np.c_[across.ravel(), up.ravel()])[:, 1].reshape(up.shape)
        axes.contourf(across, up, chance, levels=[0, 0.5, 1], cmap="coolwarm", alpha=0.4)
        axes.scatter(*source.windows.x[:, :, 0].T, c=source.y, cmap="coolwarm", s=10, alpha=0.4)
        axes.scatter(*target.windows.x[:, :, 0].T, c=target.y, cmap="coolwarm", marker="x")
        axes.set_title(f"{route}: {model.score(test.windows.x, test.y):.0%} of the target")
    figure.supxlabel("Dots: the source. Crosses: the target, turned by 60°, its labels unseen.")
    return figure


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with staged(Path(sys.argv[1])) as picture:
        draw().savefig(picture)
