"""Regressions of a study's results on its design: the four models of Akynkozhayev (2015)."""

import html
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, as_floats, as_list
from mixtura.study.terms import (
    Term,
    build_design_matrix,
    build_terms,
    expand_polynomial,
    format_term,
    is_removable,
)

MODELS = ("logistic", "linear", "quadratic", "second-order")
_SIGNIFICANCE_CODES = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))


@dataclass(frozen=True, eq=False, repr=False)
class Regression:
    """A fitted model of `observed` on the columns of `predictors`. Make one with `regress`.

    The logistic model is quasi-binomial: a median of proportions is no Bernoulli trial, so its dispersion is
    estimated. Its coefficients and deviance are the binomial model's.
    """

    model: str
    observed: pd.Series
    predictors: pd.DataFrame
    terms: tuple[Term, ...]

    @cached_property
    def centres(self) -> dict[str, float]:
        """The offset subtracted from each predictor: its mean in the second-order model, else 0."""
        if self.model == "second-order":
            return self.predictors.mean().to_dict()
        return dict.fromkeys(self.predictors, 0.0)

    @cached_property
    def _scales(self) -> Floats:
        # A squared sample size and a squared overlap differ by 15 orders of magnitude, so columns are scaled.
        largest = np.abs(build_design_matrix(self.terms, self.predictors, self.centres)).max(0)
        return np.where(largest > 0, largest, 1)

    def _build_scaled_matrix(self, predictors: pd.DataFrame) -> Floats:
        return build_design_matrix(self.terms, predictors, self.centres) / self._scales

    @cached_property
    def _fit(self) -> Any:
        family = families.Binomial() if self.model == "logistic" else families.Gaussian()
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", PerfectSeparationWarning)  # raised for any exact fit
            model = GLM(self.observed.to_numpy(), self._build_scaled_matrix(self.predictors), family)
            return model.fit(scale="X2", use_t=True, tol_criterion="params", atol=1e-10, rtol=1e-10)

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """A row for each term, of centred predictors in the second-order model."""
        fit = self._fit
        with np.errstate(all="ignore"):
            columns = {"t": fit.tvalues, "p_value": fit.pvalues}
        columns = {"estimate": fit.params / self._scales, "standard_error": fit.bse / self._scales} | columns
        return pd.DataFrame(columns, index=pd.Index(map(format_term, self.terms), name="term"))

    @property
    def fitted(self) -> Floats:
        return self._fit.mu

    @property
    def residuals(self) -> Floats:
        """Observed minus fitted."""
        return self._fit.resid_response

    @property
    def deviance(self) -> float:
        return float(self._fit.deviance)

    @property
    def residual_standard_error(self) -> float:
        return float(np.sqrt(self.residuals @ self.residuals / self._fit.df_resid))

    @property
    def r_squared(self) -> float:
        """The share of the response's variance that the model explains, on the response's own scale."""
        return float(1 - np.mean(self.residuals**2) / self.observed.var(ddof=0))

    @property
    def shapiro_p_value(self) -> float:
        """Shapiro and Wilk's test that the residuals are normal."""
        scale = self.residual_standard_error
        return float(stats.shapiro(self.residuals / scale).pvalue) if scale else np.nan

    @cached_property
    def leave_one_out_error(self) -> float:
        """The root mean square error in predicting each row from all the others.

        Leaving out a row of leverage h moves its linear predictor by -h/(1 - h) times its working residual.
        That is exact for least squares, and one Newton step for the logistic model (Pregibon 1981).
        """
        fit = self._fit
        leverage = fit.get_hat_matrix_diag(observed=False)
        if leverage.max() > 1 - 1e-9:  # one row determines a coefficient
            return np.inf
        linear = fit.predict(which="linear") - leverage / (1 - leverage) * fit.resid_working
        return float(np.sqrt(np.mean((self.observed - fit.family.link.inverse(linear)) ** 2)))

    @property
    def uncentred(self) -> pd.Series:
        """The coefficients of the same model in the predictors themselves."""
        estimates = dict(zip(self.terms, self.coefficients["estimate"], strict=True))
        return pd.Series(
            list(expand_polynomial(estimates, self.centres).values()), index=self.coefficients.index
        )

    @property
    def equation(self) -> str:
        """The fitted model in uncentred form."""
        (_, intercept), *others = self.uncentred.items()
        terms = "".join(f" {'-' if value < 0 else '+'} {abs(value):.6g}·{name}" for name, value in others)
        response = f"logit({self.observed.name})" if self.model == "logistic" else self.observed.name
        return f"{response} = {intercept:.6g}{terms}"

    def pruned(self, alpha: float = 0.05) -> Regression:
        """Drop the least significant term and refit, until every removable term is significant.

        Parameters
        ----------
        alpha : float, default 0.05
            The largest p-value kept. A predictor also stays while its square or an interaction with it does.

        Returns
        -------
        Regression
        """
        p_values = dict(zip(self.terms, self.coefficients["p_value"], strict=True))
        removable = [term for term in self.terms if p_values[term] > alpha and is_removable(term, self.terms)]
        if not removable:
            return self
        least_significant = max(removable, key=p_values.__getitem__)
        return replace(self, terms=tuple(term for term in self.terms if term != least_significant)).pruned(
            alpha
        )

    def predict(
        self,
        at: pd.DataFrame | Mapping[str, Any] | None = None,
        *,
        level: float = 0.95,
        extrapolate: bool = False,
        **values: Any,
    ) -> pd.DataFrame:
        """Predict the response.

        Parameters
        ----------
        at : DataFrame or mapping, optional
            The predictors' values.
        level : float, default 0.95
            The coverage of both intervals.
        extrapolate : bool, default False
            Accept values outside the fitted range.
        **values
            The predictors' values by name, in place of `at`.

        Returns
        -------
        DataFrame
            The predictors, `fitted`, its confidence interval `low` to `high`, and the interval `prediction_low` to
            `prediction_high` of a new cell.
        """
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level!r}.")
        if unknown := values.keys() - set(self.predictors):
            raise InputError(f"{min(unknown)} is not among the predictors: {', '.join(self.predictors)}.")
        points = self._validate_points({**({} if at is None else at), **values}, extrapolate)
        fit = self._fit
        matrix = self._build_scaled_matrix(points.reindex(columns=self.predictors.columns))
        link = fit.family.link
        quantile = stats.t.ppf((1 + level) / 2, fit.df_resid)
        linear = matrix @ fit.params
        variance = (matrix @ fit.cov_params() * matrix).sum(1)
        mean = link.inverse(linear)
        margin = quantile * np.sqrt(variance)
        noise = fit.scale * fit.family.variance(mean) * link.deriv(mean) ** 2
        prediction_margin = quantile * np.sqrt(variance + noise)
        return points.assign(
            fitted=mean,
            low=link.inverse(linear - margin),
            high=link.inverse(linear + margin),
            prediction_low=link.inverse(linear - prediction_margin),
            prediction_high=link.inverse(linear + prediction_margin),
        )

    def _validate_points(self, values: Mapping[str, Any], extrapolate: bool) -> pd.DataFrame:
        if missing := [name for name in self.predictors if (name,) in self.terms and name not in values]:
            raise InputError(f"A prediction needs a value of {' and '.join(missing)}.")
        columns = {name: as_floats(values[name], name).ravel() for name in self.predictors if name in values}
        for name, column in columns.items():
            low, high = self.predictors[name].min(), self.predictors[name].max()
            outside = ~((column >= low) & (column <= high))
            if outside.any() and not extrapolate:
                raise InputError(
                    f"{name} = {column[outside][0]:g} is outside the grid, which runs from {low:g} to "
                    f"{high:g}. Pass extrapolate=True to predict outside it."
                )
        if len({len(column) for column in columns.values()} - {1}) > 1:
            raise InputError("Give each predictor one value, or all of them the same number of values.")
        points = dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True))
        return pd.DataFrame(points) if points else pd.DataFrame(index=[0])

    def summary(self) -> str:
        """The fit, laid out as R's `summary` does."""
        table = self.coefficients.set_axis(["Estimate", "Std. Error", "t value", "Pr(>|t|)"], axis=1)
        table[""] = [
            next((stars for limit, stars in _SIGNIFICANCE_CODES if p < limit), "") for p in table["Pr(>|t|)"]
        ]
        formats = ["{:.6g}".format, "{:.4g}".format, "{:.3f}".format, "{:.3g}".format, "{:<3}".format]
        quartiles = pd.DataFrame([np.percentile(self.residuals, [0, 25, 50, 75, 100])])
        centres = ", ".join(f"{name} at {centre:.6g}" for name, centre in self.centres.items() if centre)
        lines = [
            f"{self.model.capitalize()} model of {self.observed.name}",
            *([f"Centred: {centres}"] if centres else []),
            "\nResiduals:",
            quartiles.to_string(
                header=["Min", "1Q", "Median", "3Q", "Max"], index=False, float_format="{:.4g}".format
            ),
            "\nCoefficients:",
            table.to_string(formatters=formats, index_names=False),
            "Signif. codes: " + ", ".join(f"{stars} {limit}" for limit, stars in _SIGNIFICANCE_CODES) + "\n",
            *self._format_fit_statistics(),
            f"Shapiro-Wilk p-value of the residuals: {self.shapiro_p_value:.4g}",
            f"Leave-one-out error: {self.leave_one_out_error:.4g}",
            f"\n{self.equation}",
        ]
        return "\n".join(lines)

    def _format_fit_statistics(self) -> list[str]:
        fit = self._fit
        n_slopes = len(self.terms) - 1
        residual_df = int(fit.df_resid)
        if self.model == "logistic":
            return [
                f"Dispersion (quasi-binomial): {fit.scale:.4g}",
                f"Null deviance: {fit.null_deviance:.5g} on {residual_df + n_slopes} degrees of freedom",
                f"Residual deviance: {self.deviance:.5g} on {residual_df} degrees of freedom",
            ]
        unexplained = 1 - self.r_squared
        adjusted = 1 - unexplained * (residual_df + n_slopes) / residual_df
        lines = [
            f"Residual standard error: {self.residual_standard_error:.4g} on {residual_df} degrees of freedom",
            f"R-squared: {self.r_squared:.4f}, adjusted: {adjusted:.4f}",
        ]
        if n_slopes and unexplained:
            f = self.r_squared / n_slopes / (unexplained / residual_df)
            p_value = stats.f.sf(f, n_slopes, residual_df)
            lines.append(f"F-statistic: {f:.4g} on {n_slopes} and {residual_df} DF, p-value: {p_value:.3g}")
        return lines

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


def regress(
    table: pd.DataFrame, response: str, predictors: str | Sequence[str], model: str = "second-order"
) -> Regression:
    """Fit a polynomial or logistic regression.

    Parameters
    ----------
    table : DataFrame
        A row for each grid cell.
    response : str
        The column to model.
    predictors : str or sequence of str
        The columns to model it on.
    model : {"linear", "logistic", "quadratic", "second-order"}, default "second-order"
        "linear" and "logistic" have a term for each predictor, "quadratic" adds their squares, and "second-order"
        centres the predictors and also adds their pairwise products.

    Returns
    -------
    Regression
    """
    if model not in MODELS:
        raise InputError(f"model must be one of {', '.join(MODELS)}, not {model!r}.")
    names = as_list(predictors)
    if not names:
        raise InputError("A regression needs a predictor: a parameter of the grid with several values.")
    observed = _validate_column(table, response)
    design = pd.DataFrame({name: _validate_column(table, name) for name in names})
    if model == "logistic" and not observed.between(0, 1).all():
        raise InputError(f"The logistic model needs {response} to lie between 0 and 1.")
    terms = build_terms(design, squares=model in MODELS[2:], interactions=model == "second-order")
    if len(observed) < len(terms) + 2:
        raise InputError(f"The {model} model needs {len(terms) + 2} grid cells; there are {len(observed)}.")
    regression = Regression(model, observed, design, tuple(terms))
    if np.linalg.matrix_rank(regression._build_scaled_matrix(design)) < len(terms):
        raise InputError(f"The terms of the {model} model in {', '.join(names)} are collinear.")
    return regression


def _validate_column(table: pd.DataFrame, name: str) -> pd.Series:
    if name not in table:
        raise InputError(f"There is no column {name!r}. Choose from {', '.join(map(str, table))}.")
    values = as_floats(table[name], name)
    if not np.isfinite(values).all():
        raise InputError(f"{name} has no value in row {np.isfinite(values).argmin()}. Leave that row out.")
    if len(np.unique(values)) < 2:
        raise InputError(f"{name} does not vary, so it cannot be part of a regression.")
    return pd.Series(values, name=name)
