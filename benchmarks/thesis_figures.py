"""The figures and numbers of docs/thesis.md: `python benchmarks/thesis_figures.py DIRECTORY`.

The presets are run in DIRECTORY/two-clusters and DIRECTORY/many-clusters, unless they are already complete.
"""

import sys
from pathlib import Path

from PIL import Image

from mixtura.plot import study as plots
from mixtura.plot import style
from mixtura.study import Method, Study

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def rerun_preset(preset, directory):
    results = Study.load(preset).run(directory / preset)
    choice = results.compare_models()
    gaps = results.compare_published()["gap"]
    print(results, choice, f"mean absolute gap {gaps.abs().mean():.4f}, mean {gaps.mean():+.4f}", sep="\n")

    figure, (curves, published, residuals) = style.create_panels(1, 3, (10, 3.4), width_ratios=[1.4, 1, 1])
    plots.fitted_curves(choice.best, ax=curves)
    plots.published(results, published)
    plots.residuals(choice.best, ax=residuals)
    path = IMAGES / f"{preset}.png"
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    for preset in ("two-clusters", "many-clusters"):
        rerun_preset(preset, Path(sys.argv[1]))
    caption_grid = {"n_components": 5, "n_features": 2, "max_overlap": 0.05}
    print(Study(caption_grid, "emEM").run().medians())
    kmeans = Method("kmeans", {"init": "random", "n_init": 10})
    print(Study(caption_grid | {"max_overlap": 0.1, "spherical": True}, kmeans, 1000).run().medians())
