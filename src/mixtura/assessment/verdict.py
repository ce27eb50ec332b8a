"""An assessment in plain words."""

from collections.abc import Iterable, Iterator

import numpy as np

from mixtura.assessment.findings import Findings

MIN_STABILITY = 0.75  # Hennig's bound for a cluster that counts as recovered
MAX_MISASSIGNED = 0.25  # the share of wrong rows above which a cluster is not to be relied on
MIN_CLUSTER_ROWS = 5
_MAX_TOUCHING_ERROR = (
    0.05  # two slices of a uniform population, which also have distinct modes, give about 0.06
)
_MIN_OVERLAP = 1e-3  # below it, two clusters do not exchange a noticeable share of their rows
_MIN_SPLIT_SHARE = 0.05  # of a cluster's rows
_MIN_UNEXPLAINED_SHARE = 0.2  # of the estimated errors
_PAIRS_NAMED, _GROUPS_NAMED, _NUMBERS_NAMED = 3, 4, 12


def format_verdict(assessment: Findings, first: int) -> list[str]:
    """How many groups, how many rows are misassigned and where, and which clusters not to rely on."""
    sentences = list(_describe_groups(assessment, first))
    if assessment.misfit:
        sentences.append(assessment.misfit)
    if assessment.noise_size is not None:
        share = assessment.noise_size / (assessment.noise_size + assessment.sizes.sum())
        sentences.append(f"{_format_percent(share)} of the rows are noise, and belong to no cluster.")
    if len(assessment.confusion) > 1:
        sentences += [*_describe_errors(assessment, first), *_describe_reliability(assessment, first)]
    if test := assessment.test:
        outcome = "favours" if test.p_value <= 0.05 else "finds no need for"
        sentences.append(
            f"The bootstrap test {outcome} {test.n_components + 1} components rather than "
            f"{test.n_components} (p = {test.p_value:.2g})."
        )
    if assessment.assessed_rows:
        effect = "widens the interval"
        if assessment.n_alternatives is None:
            effect += " and understates stability"
        sentences.append(
            f"This rests on a sample of {assessment.assessed_rows:,} of the {assessment.n_rows:,} rows, which {effect}."
        )
    return [*sentences, *assessment.notes]


def _describe_groups(assessment: Findings, first: int) -> Iterator[str]:
    n_clusters = len(assessment.sizes)
    if assessment.n_groups == 1 < n_clusters and (assessment.is_clustered or _are_distinct_modes(assessment)):
        yield f"The {assessment.n_rows:,} rows fall into {n_clusters} clusters that touch."
        reason = "Each has its own mode and few doubtful rows"
        if assessment.is_clustered:
            reason = "They are more than slices of one population"
        yield f"{reason}, but with no clear gap between them they are one group."
    elif assessment.n_groups == 1:
        yield "No evidence of more than one group."
        if assessment.is_one_trait:
            yield (
                f"The {n_clusters} clusters are slices of one continuous trait: a model of that trait fits better, and "
                "the rows have no gap along it."
            )
        elif (assessment.sizes >= MIN_CLUSTER_ROWS).sum() > 1:
            yield (
                f"No clear gap separates the {n_clusters} clusters: they may be parts of one skewed or "
                "heavy-tailed population, or populations that overlap."
            )
    elif assessment.n_groups == n_clusters:
        yield f"The {assessment.n_rows:,} rows fall into {n_clusters} groups."
    else:
        yield f"The {assessment.n_rows:,} rows fall into {assessment.n_groups} groups, made of {n_clusters} clusters."
        joined = np.flatnonzero(np.bincount(assessment.groups) > 1)
        for group in joined[:_GROUPS_NAMED]:
            members = _format_clusters(np.flatnonzero(assessment.groups == group) + first)
            yield f"No clear gap separates {members}, which touch and form group {group + first}."
        if len(joined) > _GROUPS_NAMED:
            yield f"In all, {len(joined)} groups hold more than one cluster."


def _are_distinct_modes(assessment: Findings) -> bool:
    """Whether the clusters of a single group are too distinct to be slices of one skewed or heavy-tailed population."""
    return bool(
        assessment.has_distinct_modes
        and assessment.misclassification <= _MAX_TOUCHING_ERROR
        and (assessment.sizes >= MIN_CLUSTER_ROWS).all()
        and (assessment.misassigned <= MAX_MISASSIGNED).all()
        and (assessment.stability >= MIN_STABILITY).all()
    )


def _describe_errors(assessment: Findings, first: int) -> Iterator[str]:
    yield _format_error_rate(assessment.misclassification, assessment.interval, assessment.n_rows, "cluster")
    yield from _describe_error_sources(assessment)
    confusion = assessment.confusion[: len(assessment.sizes), : len(assessment.sizes)]
    # Rows that go to a cluster which their own does not overlap are a part that has split off.
    is_disjoint = (assessment.overlap.pairwise < _MIN_OVERLAP) & ~np.eye(len(confusion), dtype=bool)
    is_split = is_disjoint & ((confusion * is_disjoint).sum(1) > _MIN_SPLIT_SHARE * confusion.sum(1))[:, None]
    if is_split.any() and assessment.n_groups > 1:
        clusters = _format_clusters(np.flatnonzero(is_split.any(1)) + first)
        rows = _format_rows(confusion[is_split].sum() * assessment.n_rows)
        yield f"That includes {rows} of {clusters} that may form a separate cluster."
    confusion = np.where(is_split, 0, confusion)
    pairs = np.triu(confusion + confusion.T, 1) * assessment.n_rows
    worst = [
        divmod(int(cell), len(pairs))
        for cell in np.argsort(-pairs, axis=None, kind="stable")[:_PAIRS_NAMED]
        if pairs.flat[cell] >= max(0.5, pairs.max() / 10)
    ]
    if worst and len(pairs) > 2:
        named = (f"clusters {i + first} and {j + first} ({_format_rows(pairs[i, j])})" for i, j in worst)
        yield f"The most confusion is between {', then '.join(named)}."
    if 1 < assessment.n_groups < len(pairs):
        yield _format_error_rate(
            assessment.group_misclassification, assessment.group_interval, assessment.n_rows, "group"
        )


def _describe_error_sources(assessment: Findings) -> Iterator[str]:
    """A sentence if the model's probabilities explain clearly less than the estimate."""
    if assessment.model_misclassification is None:
        return
    total = assessment.misclassification * assessment.n_rows
    explained = assessment.model_misclassification * assessment.n_rows
    if total - explained >= max(1, _MIN_UNEXPLAINED_SHARE * total):
        count = f"about {_format_rows(explained)}" if explained >= 0.5 else "none"
        yield (
            f"The model's own probabilities account for {count}. Other plausible partitions assign the rest "
            "elsewhere: see each row's disagreement."
        )


def _format_error_rate(share: float, interval: tuple[float, float], n_rows: int, kind: str) -> str:
    span = f"90% interval {_format_percent(interval[0])} to {_format_percent(interval[1])}"
    if share * n_rows < 0.5:
        return f"Probably no row is in the wrong {kind}" + (
            f" ({span})." if interval[1] * n_rows >= 0.5 else "."
        )
    rows = _format_rows(share * n_rows)
    verb = "is" if rows == "1 row" else "are"
    return f"About {rows} ({_format_percent(share)}; {span}) {verb} likely in the wrong {kind}."


def _describe_reliability(assessment: Findings, first: int) -> Iterator[str]:
    is_resampled = assessment.n_alternatives is None
    condition = "under resampling" if is_resampled else "across other plausible partitions"
    reasons = {
        f"fewer than {MIN_CLUSTER_ROWS} rows are too few to tell a group from outliers": assessment.sizes
        < MIN_CLUSTER_ROWS,
        f"more than {MAX_MISASSIGNED:.0%} of the rows likely belong elsewhere": assessment.misassigned
        > MAX_MISASSIGNED,
        f"stability {condition} is below {MIN_STABILITY}": assessment.stability < MIN_STABILITY,
        f"stability {condition} could not be measured": np.isnan(assessment.stability),
    }
    for reason, doubtful in reasons.items():
        if doubtful.any():
            which = (
                "any of the clusters"
                if doubtful.all()
                else _format_clusters(np.flatnonzero(doubtful) + first)
            )
            yield f"Do not rely on {which}: {reason}."
    if not any(doubtful.any() for doubtful in reasons.values()):
        yield f"Every cluster comes back {condition} (stability at least {assessment.stability.min():.2f})."


def _format_clusters(numbers: Iterable[int]) -> str:
    *names, last = map(str, numbers)
    if len(names) >= _NUMBERS_NAMED:
        names, last = names[: _NUMBERS_NAMED - 1], f"{len(names) + 2 - _NUMBERS_NAMED} more"
    return f"clusters {', '.join(names)} and {last}" if names else f"cluster {last}"


def _format_rows(count: float) -> str:
    """Whole rows, to two significant digits, which is all that the estimate has."""
    rounded = round(count) if count < 100 else int(float(f"{count:.2g}"))
    return "1 row" if rounded <= 1 else f"{rounded:,} rows"


def _format_percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0995 or not share else f"{100 * share:.2g}%"
