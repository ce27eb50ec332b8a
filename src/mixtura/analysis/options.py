"""The options of `mixtura fit` and `cluster`, each declared once. `--help` imports this, so it imports no NumPy."""

from collections.abc import Collection
from dataclasses import dataclass, fields

from mixtura.analysis.option_types import (
    BOOLEAN,
    CODES,
    COLUMNS,
    COUNTS,
    INTEGER,
    KEYWORDS,
    LABELS,
    LOWERCASE_TEXT,
    NUMBER,
    ROWS,
    TEXT,
    TEXT_OR_NUMBER,
    declare_option,
    format_flag,
)
from mixtura.errors import InputError

_MIXTURES = "Mixtures"
_CLASSICAL = "K-means and trees"
_ASSESSMENT = "Assessing the result"
_INFERENCE = "Covariates and outcomes"
_FILE = "Reading the file"
_COLUMNS = "Choosing columns"

_METHOD_HELP = (
    "auto (a mixture that suits the columns), gaussian, t, skewed, subspace, latent, mixed, factor, kmeans, or a "
    "tree: ward, ward.D, single, complete, average, weighted, centroid, median, divisive."
)
_METRIC_HELP = (
    "kmeans: standardized (default), euclidean or mahalanobis. Trees: standardized (default), euclidean, cityblock, "
    "correlation, gower, jaccard and others, or precomputed for a distance matrix."
)
WEIGHT_TYPE_HELP = (
    "frequency (a weight counts observations) or sampling (a relative share); inferred by default."
)
_COMMON_OPTIONS = ("method", "k", "subject", "truth", "assess", "seed", "names")


@dataclass(frozen=True)
class Options:
    """What to fit, and how to assess it. None leaves the value to the method."""

    k: tuple[int, ...] | None = declare_option(
        COUNTS, "The number of clusters, or those to try: 1-12.", "N", short_flag="-k"
    )
    method: str = declare_option(TEXT, _METHOD_HELP, "NAME", default="auto")
    weights: str | None = declare_option(TEXT, "Frequencies or sampling weights of the rows.", "COLUMN")
    weight_type: str = declare_option(LOWERCASE_TEXT, WEIGHT_TYPE_HELP, "TYPE", default="auto")
    subject: str | None = declare_option(
        TEXT, "With several rows for each subject: cluster their means, or by --formula.", "COLUMN"
    )
    names: tuple[str, ...] | None = declare_option(
        LABELS, "A name for each cluster, largest first: Low,Medium,High.", "NAMES"
    )
    partition: int | None = declare_option(
        INTEGER, "Of the default method's distinct partitions, take this one: 2 is the runner-up.", "RANK"
    )
    seed: int = declare_option(INTEGER, "Seed of the random numbers.", default=0)
    model: tuple[str, ...] | None = declare_option(
        KEYWORDS, "Covariance models, such as VVV or EEE,VEV; plain for mclust's 14.", "NAMES", _MIXTURES
    )
    criterion: str | None = declare_option(TEXT, "bic (default), icl, aic or sabic.", "NAME", _MIXTURES)
    init: str | None = declare_option(
        TEXT, "search (default), emEM, RndEM, kmeans or hierarchical.", "NAME", _MIXTURES
    )
    factors: tuple[int, ...] | None = declare_option(
        COUNTS, "The number of factors, or those to try: 1-3.", "N", _MIXTURES
    )
    noise: bool = declare_option(
        BOOLEAN, "Add a uniform component for rows in no cluster.", panel=_MIXTURES, default=False
    )
    formula: str | None = declare_option(
        TEXT, "Cluster by a regression: 'y ~ x + I(x**2)'.", "TEXT", _MIXTURES
    )
    family: str | None = declare_option(
        LOWERCASE_TEXT, "Of --formula: gaussian (default), binomial or poisson.", "NAME", _MIXTURES
    )
    random: str | None = declare_option(
        TEXT, "With --formula and --subject: random effects, such as 1 or time.", "TERMS", _MIXTURES
    )
    counts: tuple[str, ...] = declare_option(COLUMNS, "Treat these as counts.", "NAMES", _COLUMNS, default=())
    censored: tuple[str, ...] = declare_option(
        COLUMNS, "Treat these as having a floor or ceiling.", "NAMES", _COLUMNS, default=()
    )
    ordinal: tuple[str, ...] = declare_option(
        COLUMNS, "Treat these as ordered answers.", "NAMES", _COLUMNS, default=()
    )
    metric: str | None = declare_option(LOWERCASE_TEXT, _METRIC_HELP, "NAME", _CLASSICAL)
    power: float | None = declare_option(NUMBER, "The power of the minkowski metric.", "P", _CLASSICAL)
    height: float | None = declare_option(NUMBER, "Cut the tree at this height.", "H", _CLASSICAL)
    variables: bool = declare_option(
        BOOLEAN, "Cluster the columns, not the rows.", panel=_CLASSICAL, default=False
    )
    truth: str | None = declare_option(
        TEXT, "Known classes to compare the clusters with.", "COLUMN", _ASSESSMENT
    )
    assess: bool = declare_option(
        BOOLEAN,
        "Estimate the misassigned rows and each cluster's stability.",
        panel=_ASSESSMENT,
        default=True,
    )
    test: bool = declare_option(
        BOOLEAN, "Bootstrap test of K against K + 1 components.", panel=_ASSESSMENT, default=False
    )
    enumerate: bool = declare_option(
        BOOLEAN, "A table of each K, with bootstrap and VLMR tests.", panel=_ASSESSMENT, default=False
    )
    intervals: bool = declare_option(
        BOOLEAN, "Intervals of weights and means, and all standard errors.", panel=_ASSESSMENT, default=False
    )
    covariates: tuple[str, ...] = declare_option(
        COLUMNS, "Predictors of membership; not clustered.", "NAMES", _INFERENCE, default=()
    )
    approach: str | None = declare_option(
        LOWERCASE_TEXT, "two-step (default), one-step, or three-step: ml or bch.", "NAME", _INFERENCE
    )
    reference: str | None = declare_option(
        TEXT_OR_NUMBER,
        "The cluster to compare the odds with; by default 1, the largest.",
        "CLUSTER",
        _INFERENCE,
    )
    outcomes: tuple[str, ...] = declare_option(
        COLUMNS, "Columns to compare between the clusters; not clustered.", "NAMES", _INFERENCE, default=()
    )

    def check_applicable(self, method: str, supported: Collection[str]) -> None:
        """Raise InputError for an option that is set, and is neither common to all methods nor in `supported`."""
        for option in fields(self):
            if (
                option.name not in (*_COMMON_OPTIONS, *supported)
                and getattr(self, option.name) != option.default
            ):
                raise InputError(
                    f"{format_flag(option.name)} does not apply to the method {method}. Leave it out, or choose "
                    "another --method."
                )


@dataclass(frozen=True)
class FileOptions:
    """How to read a file, where that cannot be inferred from it. The fields are parameters of `read_file`."""

    separator: str | None = declare_option(
        TEXT, "comma, semicolon, tab, space, or a character.", "MARK", _FILE
    )
    decimal: str | None = declare_option(TEXT, "The decimal mark: point or comma.", "MARK", _FILE)
    header: int | None = declare_option(INTEGER, "The row with the columns' names; 0 for none.", "ROW", _FILE)
    header_rows: int | None = declare_option(
        INTEGER, "How many rows the header has, with units or labels.", "N", _FILE
    )
    sheet: str | None = declare_option(TEXT_OR_NUMBER, "A worksheet's name or position.", "NAME", _FILE)
    missing: tuple[str, ...] = declare_option(
        CODES, "Codes for a missing value: -99,refused or age=999.", "CODES", _FILE, default=()
    )
    not_missing: tuple[str, ...] = declare_option(
        CODES, "Values that only look like such codes: NA or age=99.", "VALUES", _FILE, default=()
    )
    skip_rows: tuple[int, ...] = declare_option(
        ROWS, "Rows that are not data, such as 2,150-152.", "ROWS", _FILE, default=()
    )
    encoding: str | None = declare_option(TEXT, "If not UTF-8, UTF-16 or Windows-1252.", "NAME", _FILE)


@dataclass(frozen=True)
class ColumnOptions:
    """Which columns to use, and as which kind. The fields are parameters of `decide_roles`."""

    columns: tuple[str, ...] = declare_option(
        COLUMNS, "Use only these: a,b,c or a range a:c.", "NAMES", _COLUMNS, default=()
    )
    ignore: tuple[str, ...] = declare_option(COLUMNS, "Leave these out.", "NAMES", _COLUMNS, default=())
    measurements: tuple[str, ...] = declare_option(
        COLUMNS, "Treat these as continuous.", "NAMES", _COLUMNS, default=()
    )
    items: tuple[str, ...] = declare_option(
        COLUMNS, "Treat these as categorical.", "NAMES", _COLUMNS, default=()
    )


OPTION_GROUPS = (Options, FileOptions, ColumnOptions)
