"""Draw the README's picture: `python benchmarks/readme_figure.py docs/images/iris.png`."""

import sys

from matplotlib.figure import Figure

import mixtura as mx

if __name__ == "__main__":
    X = mx.datasets.iris().drop(columns="Species")
    fit = mx.GaussianMixture(random_state=0).fit(X)
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    mx.plot.scatter(fit, X, columns=["Petal.Length", "Sepal.Width"], ax=left)
    mx.plot.selection(fit, ax=right)
    figure.savefig(sys.argv[1], dpi=90)
