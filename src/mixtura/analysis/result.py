"""`AnalysisResult`: the result of any method. A part that the method does not produce is None."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixtura.analysis.assignment import (
    Assigner,
    append_disagreement,
    count_cluster_sizes,
    downcast_counts,
    get_row_keys,
)
from mixtura.analysis.curves import CurveSample
from mixtura.analysis.inputs import Inputs
from mixtura.analysis.overlap import tabulate_overlap
from mixtura.analysis.parameters import tabulate_parameters
from mixtura.analysis.profiles import Profiles
from mixtura.analysis.sample import PlotSample, sample_row_indices
from mixtura.analysis.selection import Selection
from mixtura.assessment.ranges import ColumnRange, compute_ranges, sample_clusters
from mixtura.assessment.result import Assessment
from mixtura.difficulty.overlap import Overlap
from mixtura.io.models import StoredEstimator
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.weighting import Weighting, format_effective_size
from mixtura.tables.formats import (
    BoundedSpec,
    format_quantity,
)
from mixtura.tables.table import DisplayColumn, ResultTable
lazy from mixtura.inference.effects import CovariateEffects


class ObjectKind(StrEnum):
    """What is clustered. The value is the noun in messages."""

    ROW = auto()
    SUBJECT = auto()  # of several rows
    VARIABLE = auto()
    OBJECT = auto()  # of a distance matrix


@dataclass(frozen=True, eq=False)
class Tree:
    """A linkage matrix, the names of its leaves, and the `objects` and options that `linkage` was given."""

    linkage: Floats
    leaves: pd.Series
    objects: Any
    distance_options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class AnalysisResult:
    """The result of `mixtura fit` or `mixtura classify`.

    method, model_name: as the command's options name them. description: both, in words.
    labels: of each object, from 0, or -1 for none, as for noise. For classes, they are the known ones.
    keys, objects: the columns that name the objects in the output, by default the rows' identifiers; their kind.
    verdict: sentences that open the result. headlines: its main figures, each (label, value, detail).
    methods: sentences for a paper, which cite the keys of `references.WORKS` as [key].
    cluster_columns, extra_tables, json_fields: method-specific columns of the sizes table, tables and JSON fields.
    """

    inputs: Inputs
    method: str
    model_name: str
    description: str
    labels: Integers
    assigner: Assigner
    estimator: StoredEstimator
    methods: tuple[str, ...]
    profiles: Profiles | None = None
    selection: Selection | None = None
    overlap: Overlap | None = None
    assessment: Assessment | None = None
    tree: Tree | None = None
    keys: pd.DataFrame | None = None
    objects: ObjectKind = ObjectKind.ROW
    title: str = "Cluster analysis"
    verdict: tuple[str, ...] = ()
    headlines: tuple[tuple[str, str, str], ...] = ()
    cluster_columns: dict[str, tuple[DisplayColumn, Any]] = field(default_factory=dict)
    extra_tables: tuple[ResultTable, ...] = ()
    json_fields: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    weighting: Weighting | None = None
    seed: int = 0
    covariate_effects: CovariateEffects | None = None
    numbered: AnalysisResult | None = None  # the original of a result of `name_clusters`

    @property
    def names(self) -> tuple[str, ...]:
        return self.assigner.names

    @property
    def n_groups(self) -> int:
        """Without an assessment, each cluster counts as a group."""
        return self.assessment.n_groups if self.assessment else len(self.names)

    @cached_property
    def sizes(self) -> Floats:
        """The number of objects in each cluster, or their weight."""
        return count_cluster_sizes(self.labels, len(self.names), self.inputs.weights)

    @cached_property
    def row_counts(self) -> Floats:
        """The number of objects in each cluster, whatever their weights."""
        return count_cluster_sizes(self.labels, len(self.names))

    @cached_property
    def is_noise(self) -> np.ndarray:
        """Whether each object is noise, which a row without a value is not."""
        if not self.assigner.has_noise:
            return np.broadcast_to(False, len(self.labels))
        return (self.labels < 0) & self.inputs.has_value

    @property
    def noise_size(self) -> float:
        """As `sizes`, for the noise."""
        weights = self.inputs.weights
        return float(self.is_noise.sum() if weights is None else weights[self.is_noise].sum())

    @property
    def weights_count_rows(self) -> bool:
        return self.weighting is None or self.weighting.counts_rows

    @cached_property
    def member_counts(self) -> Floats:
        """The individuals in each cluster: its rows, each repeated by its weight if that is a frequency."""
        weights = self.inputs.weights
        if weights is not None and (self.weighting is None or self.weighting.is_sampling):
            weights = np.sign(weights)
        return count_cluster_sizes(self.labels, len(self.names), weights)

    @cached_property
    def shared_profiles(self) -> Profiles | None:
        """`profiles` for tables and plots, which show no row's values as a cluster's mean."""
        return self.profiles and self.profiles.mask_small_clusters(self.member_counts)

    @cached_property
    def ranges(self) -> dict[str, ColumnRange]:
        """The range of each measurement, against which new rows are checked. A tree takes no new rows."""
        if self.assigner.model is None:
            return {}
        labels, take = self.labels, self.inputs.take
        if subjects := self.inputs.subjects:
            labels, take = labels[subjects.visits.subjects], subjects.frame.take
        rows = sample_clusters(labels)
        ranges = compute_ranges(take(rows)[list(self.inputs.schema.measurements)], labels[rows])
        return ranges | dict(self.estimator.fitted.get("_covariate_ranges", {}))

    @property
    def all_notes(self) -> tuple[str, ...]:
        """The notes on the file, on its columns and on the fit."""
        return (*self.inputs.table.notes, *self.inputs.schema.notes, *self.notes)

    @property
    def warnings(self) -> tuple[str, ...]:
        """`all_notes` without those on left-out columns, which the report lists separately."""
        return (*self.inputs.table.notes, *self.inputs.schema.warnings, *self.notes)

    @property
    def method_line(self) -> str:
        """The method, the size of its input, and the rule that selected the number of clusters."""
        noun = "subject" if self.objects is ObjectKind.SUBJECT else "row"
        line = f"Method: {self.description}, on {format_quantity(self.inputs.n_rows, noun)} and "
        line += f"{format_quantity(len(self.inputs.schema.names), 'column')}."
        return (
            f"{line} Chosen by {self.selection.rule}."
            if self.selection and len(self.selection.table) > 1
            else line
        )

    @cached_property
    def covariates(self) -> Floats:
        """The encoded covariates that enter the rows' probabilities."""
        return self.assigner.read_covariates(self.inputs.table)

    def iter_label_frames(self) -> Iterator[pd.DataFrame]:
        """A row for each object, in order."""
        for span, table, data in self.inputs.iter_parts():
            keys = get_row_keys(table, self.inputs.schema) if self.keys is None else self.keys
            start = span.start
            for frame in self.assigner.iter_label_frames(
                keys, data, self.covariates[span], None if self.assigner.model else self.labels
            ):
                if self.disagreement is not None:
                    shares = self.disagreement.reindex(range(start, start + len(frame))).to_numpy()
                    frame = append_disagreement(frame, shares)
                start += len(frame)
                yield frame

    @cached_property
    def disagreement(self) -> pd.Series | None:
        """`Findings.disagreement`, indexed by the rows of the input, of which the fit omits the empty ones."""
        if not self.assessment or (indices := self.assessment.compared_rows) is None:
            return None
        if not self.inputs.has_value.all():
            indices = np.flatnonzero(self.inputs.has_value)[indices]
        return pd.Series(self.assessment.disagreement, indices)

    def draw_sample(self) -> PlotSample | None:
        """Rows to plot, if the objects are rows."""
        if self.shared_profiles is None:
            return None
        rows = sample_row_indices(len(self.labels))
        if self.disagreement is not None:
            rows = np.union1d(rows, self.disagreement.index)
        data = self.inputs.take(rows)
        probabilities = self.assigner.assign(data, self.covariates[rows])[1] if self.assigner.model else None
        weights = None if self.inputs.weights is None else self.inputs.weights[rows]
        disagreement = 0.0 if self.disagreement is None else self.disagreement.reindex(rows).to_numpy()
        return PlotSample.from_rows(
            data, self.labels[rows], weights, probabilities, self.shared_profiles, self.names, disagreement
        )

    @property
    def is_regression(self) -> bool:
        return isinstance(self.assigner.model, FittedMixture) and self.assigner.model.is_conditional

    def draw_curve_sample(self) -> CurveSample:
        """Rows to plot, if it `is_regression`."""
        model = self.assigner.model
        if subjects := self.inputs.subjects:
            return CurveSample.from_visits(model, subjects.visits, self.labels, self.names)
        return CurveSample.from_rows(model, model.as_rows(self.inputs.data), self.labels, self.names)

    def extend(self, tables: Iterable[ResultTable] = (), **json_fields: Any) -> AnalysisResult:
        """A copy with more tables and JSON fields."""
        return replace(
            self, extra_tables=(*self.extra_tables, *tables), json_fields=self.json_fields | json_fields
        )

    def with_weighting(self, weighting: Weighting) -> AnalysisResult:
        """A copy that reports how the rows were counted."""
        sentences = (format_effective_size(weighting),) if weighting.is_sampling else ()
        return replace(
            self.extend(**weighting.to_dict()),
            weighting=weighting,
            methods=(*self.methods, *sentences),
            notes=(*weighting.notes, *self.notes),
        )

    def build_tables(self) -> Iterator[ResultTable]:
        """Every table, in full."""
        if self.selection:
            yield self.selection.tabulate_all()
        yield self.tabulate_sizes()
        if self.shared_profiles:
            yield from self.shared_profiles.build_tables(self.names)
        if self.overlap and len(self.names) > 1:
            yield tabulate_overlap(self.overlap, self.names, BoundedSpec(".4f"))
        yield from self.extra_tables
        if self.parameter_table:
            yield self.parameter_table

    def __getstate__(self) -> tuple[dict[str, Any], Any]:
        """A result holds the rows anyway, so unlike its estimator it can compute standard errors after pickling."""
        errors = self.estimator.fitted.get("_standard_errors")
        return vars(self), errors and errors.state

    def __setstate__(self, state: tuple[dict[str, Any], Any]) -> None:
        attributes, errors_state = state
        vars(self).update(attributes)
        if errors_state:
            self.estimator.fitted["_standard_errors"].state = errors_state

    @cached_property
    def parameter_table(self) -> ResultTable | None:
        """Of a mixture, unless its components are arbitrary pieces of the clusters. It can take seconds."""
        errors, model = self.estimator.fitted.get("_standard_errors"), self.estimator.predictor
        if errors is None or model.has_composite_clusters:
            return None
        return tabulate_parameters(model, errors.result, self.assigner.names_with_noise, self.member_counts)

    @property
    def requested_parameter_table(self) -> ResultTable | None:
        """`parameter_table` under `--intervals`, which asks to show it, and of a regression, whose result it is."""
        is_requested = self.is_regression or (self.assessment and self.assessment.intervals)
        return self.parameter_table if is_requested else None

    def tabulate_sizes(self) -> ResultTable:
        """Each cluster's size and, if assessed, its misassignment and stability."""
        noun = self.assigner.noun
        columns: dict[str, tuple[DisplayColumn, Any]] = {
            noun: (DisplayColumn(noun.capitalize()), self.assigner.names_with_noise)
        }
        sizes, row_counts = self.sizes, self.row_counts
        if self.assigner.has_noise:
            sizes = np.append(sizes, self.noise_size)
            row_counts = np.append(row_counts, self.is_noise.sum())
        size_heading = "Size"
        if self.inputs.weights is not None:
            columns["rows"] = DisplayColumn(f"{self.objects.capitalize()}s"), downcast_counts(row_counts)
            size_heading = "Weighted size"
        columns |= {
            "size": (DisplayColumn(size_heading), downcast_counts(sizes)),
            "share": (DisplayColumn("Share", ".1%"), sizes / sizes.sum()),
            **self.cluster_columns,
        }
        captions = []
        if self.assigner.groups is not None:
            columns["group"] = DisplayColumn("Group"), pd.array(self.assigner.groups + 1)
            captions.append("Clusters with no gap between them form one group.")
        if (assessment := self.assessment) and len(self.names) > 1:
            nearest = [self.names[index] if index >= 0 else None for index in assessment.neighbours]
            columns["misassigned"] = DisplayColumn("Misassigned", ".1%"), assessment.misassigned
            columns["stability"] = DisplayColumn("Stability", BoundedSpec(".2f")), assessment.stability
            columns["nearest"] = DisplayColumn("Nearest"), nearest
            condition = (
                "in the plausible partitions"
                if assessment.n_alternatives
                else f"when the {self.objects}s are resampled"
            )
            captions.append(f"Stability runs from 0 to 1: how much of a cluster is found again {condition}.")
        # Columns that have no entry for the noise are padded by the alignment of the series.
        data = pd.DataFrame({key: pd.Series(values) for key, (_, values) in columns.items()})
        return ResultTable(
            "sizes",
            f"Sizes of the {'classes' if self.assigner.are_classes else 'clusters'}",
            data,
            {key: column for key, (column, _) in columns.items()},
            " ".join(captions),
        )
