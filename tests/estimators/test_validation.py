import polars as pl
import pytest

import mixtura as mx


@pytest.mark.parametrize("estimator", [mx.GaussianMixture, mx.LatentClass, mx.KMeans, mx.Hierarchical])
def test_lazy_frame_error_advises_collect(estimator):
    with pytest.raises(mx.InputError, match=r"X\.collect\(\)"):
        estimator().fit(pl.LazyFrame({"x": [1.0, 2.0, 3.0]}))
