"""The works that a methods paragraph cites."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# Each key's entry, from which `resolve_citations` derives the APA citation and reference.
WORKS = {
    "banfield": "Banfield, J. D. and Raftery, A. E. (1993). Model-based Gaussian and non-Gaussian clustering. "
    "Biometrics 49, 803–821.",
    "celeux": "Celeux, G. and Govaert, G. (1995). Gaussian parsimonious clustering models. Pattern Recognition 28, "
    "781–793.",
    "spectral": "Ng, A. Y., Jordan, M. I. and Weiss, Y. (2001). On spectral clustering: analysis and an algorithm. "
    "Advances in Neural Information Processing Systems 14, 849–856.",
    "yeo-johnson": "Yeo, I.-K. and Johnson, R. A. (2000). A new family of power transformations to improve normality or"
    " symmetry. Biometrika 87, 954–959.",
    "em": "Dempster, A. P., Laird, N. M. and Rubin, D. B. (1977). Maximum likelihood from incomplete data via the EM "
    "algorithm. Journal of the Royal Statistical Society B 39, 1–38.",
    "one-step": "Dayton, C. M. and Macready, G. B. (1988). Concomitant-variable latent-class models. Journal of the "
    "American Statistical Association 83, 173–178.",
    "two-step": "Bakk, Z. and Kuha, J. (2018). Two-step estimation of models between latent classes and external "
    "variables. Psychometrika 83, 871–892.",
    "three-step": "Vermunt, J. K. (2010). Latent class modeling with covariates: two improved three-step approaches. "
    "Political Analysis 18, 450–469.",
    "three-step-errors": "Bakk, Z., Oberski, D. L. and Vermunt, J. K. (2014). Relating latent class assignments to "
    "external variables: standard errors for correct inference. Political Analysis 22, 520–540.",
    "bch": "Bolck, A., Croon, M. and Hagenaars, J. (2004). Estimating latent structure models with categorical "
    "variables: one-step versus three-step estimators. Political Analysis 12, 3–27.",
    "distal": "Bakk, Z. and Vermunt, J. K. (2016). Robustness of stepwise latent class modeling with continuous distal "
    "outcomes. Structural Equation Modeling 23, 20–31.",
    "separation": "Albert, A. and Anderson, J. A. (1984). On the existence of maximum likelihood estimates in logistic "
    "regression models. Biometrika 71, 1–10.",
    "bic": "Schwarz, G. (1978). Estimating the dimension of a model. Annals of Statistics 6, 461–464.",
    "icl": "Biernacki, C., Celeux, G. and Govaert, G. (2000). Assessing a mixture model for clustering with the "
    "integrated completed likelihood. IEEE Transactions on Pattern Analysis and Machine Intelligence 22, 719–725.",
    "aic": "Akaike, H. (1974). A new look at the statistical model identification. IEEE Transactions on Automatic "
    "Control 19, 716–723.",
    "sabic": "Sclove, S. L. (1987). Application of model-selection criteria to some problems in multivariate analysis. "
    "Psychometrika 52, 333–343.",
    "overlap": "Maitra, R. and Melnykov, V. (2010). Simulating data to study performance of finite mixture modeling and"
    " clustering algorithms. Journal of Computational and Graphical Statistics 19, 354–376.",
    "stability": "Hennig, C. (2007). Cluster-wise assessment of cluster stability. Computational Statistics & Data "
    "Analysis 52, 258–271.",
    "merging": "Hennig, C. (2010). Methods for merging Gaussian mixture components. Advances in Data Analysis and "
    "Classification 4, 3–34.",
    "test": "McLachlan, G. J. (1987). On bootstrapping the likelihood ratio test statistic for the number of components"
    " in a normal mixture. Applied Statistics 36, 318–324.",
    "sequential": "Besag, J. and Clifford, P. (1991). Sequential Monte Carlo p-values. Biometrika 78, 301–304.",
    "vuong": "Vuong, Q. H. (1989). Likelihood ratio tests for model selection and non-nested hypotheses. Econometrica "
    "57, 307–333.",
    "lo-mendell-rubin": "Lo, Y., Mendell, N. R. and Rubin, D. B. (2001). Testing the number of components in a normal "
    "mixture. Biometrika 88, 767–778.",
    "vermunt-vlmr": "Vermunt, J. K. (2024). The Vuong-Lo-Mendell-Rubin test for latent class and latent profile "
    "analysis: a note on the different implementations in Mplus and LatentGOLD. Methodology 20, 72–83.",
    "latent": "Goodman, L. A. (1974). Exploratory latent structure analysis using both identifiable and unidentifiable "
    "models. Biometrika 61, 215–231.",
    "mixed": "Hunt, L. and Jorgensen, M. (1999). Mixture model clustering using the MULTIMIX program. Australian & New "
    "Zealand Journal of Statistics 41, 154–171.",
    "factor": "McLachlan, G. J., Peel, D. and Bean, R. W. (2003). Modelling high-dimensional data by mixtures of factor"
    " analyzers. Computational Statistics & Data Analysis 41, 379–388.",
    "student": "Peel, D. and McLachlan, G. J. (2000). Robust mixture modelling using the t distribution. Statistics and"
    " Computing 10, 339–348.",
    "ppca": "Tipping, M. E. and Bishop, C. M. (1999). Mixtures of probabilistic principal component analyzers. Neural "
    "Computation 11, 443–482.",
    "hddc": "Bouveyron, C., Girard, S. and Schmid, C. (2007). High-dimensional data clustering. Computational "
    "Statistics & Data Analysis 52, 502–519.",
    "box-cox": "Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. Journal of the Royal Statistical "
    "Society B 26, 211–252.",
    "noise": "Fraley, C. and Raftery, A. E. (1998). How many clusters? Which clustering method? Answers via model-based"
    " cluster analysis. The Computer Journal 41, 578–588.",
    "counts": "Cameron, A. C. and Trivedi, P. K. (2013). Regression Analysis of Count Data, 2nd edition. Cambridge "
    "University Press.",
    "regression": "Wedel, M. and DeSarbo, W. S. (1995). A mixture likelihood approach for generalized linear models. "
    "Journal of Classification 12, 21–55.",
    "growth": "Verbeke, G. and Lesaffre, E. (1996). A linear mixed-effects model with heterogeneity in the "
    "random-effects population. Journal of the American Statistical Association 91, 217–221.",
    "trajectories": "Nagin, D. S. (1999). Analyzing developmental trajectories: a semiparametric, group-based approach."
    " Psychological Methods 4, 139–157.",
    "tobit": "Tobin, J. (1958). Estimation of relationships for limited dependent variables. Econometrica 26, 24–36.",
    "two-part": "Cragg, J. G. (1971). Some statistical models for limited dependent variables with application to the "
    "demand for durable goods. Econometrica 39, 829–844.",
    "ordinal": "McCullagh, P. (1980). Regression models for ordinal data. Journal of the Royal Statistical Society B "
    "42, 109–142.",
    "kmeans": "Lloyd, S. P. (1982). Least squares quantization in PCM. IEEE Transactions on Information Theory 28, "
    "129–137.",
    "gap": "Tibshirani, R., Walther, G. and Hastie, T. (2001). Estimating the number of clusters in a data set via the "
    "gap statistic. Journal of the Royal Statistical Society B 63, 411–423.",
    "silhouette": "Rousseeuw, P. J. (1987). Silhouettes: a graphical aid to the interpretation and validation of "
    "cluster analysis. Journal of Computational and Applied Mathematics 20, 53–65.",
    "linkage": "Lance, G. N. and Williams, W. T. (1967). A general theory of classificatory sorting strategies: 1. "
    "Hierarchical systems. The Computer Journal 9, 373–380.",
    "ward": "Ward, J. H. (1963). Hierarchical grouping to optimize an objective function. Journal of the American "
    "Statistical Association 58, 236–244.",
    "divisive": "Kaufman, L. and Rousseeuw, P. J. (1990). Finding Groups in Data. Wiley, New York.",
    "discriminant": "McLachlan, G. J. (1992). Discriminant Analysis and Statistical Pattern Recognition. Wiley, New "
    "York.",
    "rand": "Hubert, L. and Arabie, P. (1985). Comparing partitions. Journal of Classification 2, 193–218.",
}

_CITATION = re.compile(r"“[^”]*”|\[([a-z -]+)\]")  # a quoted name of a cluster may have brackets


class Reference(NamedTuple):
    """An entry in APA style, whose middle part is the journal and its volume, or the title of a book."""

    start: str
    italic: str
    end: str


def resolve_citations(sentences: Iterable[str]) -> tuple[str, list[Reference]]:
    """The paragraph with each [key] or [key key] as an APA citation, and its references in alphabetical order."""
    text = " ".join(sentences)
    keys = {key for citation in _CITATION.findall(text) for key in citation.split()}
    return _CITATION.sub(_format_citation, text), sorted(_format_reference(WORKS[key]) for key in keys)


def _format_citation(match: re.Match[str]) -> str:
    if match[1] is None:
        return match[0]
    return f"({'; '.join(sorted(_shorten_entry(WORKS[key]) for key in match[1].split()))})"


def _parse_entry(entry: str) -> tuple[str, ...]:
    """The authors, the year and the remainder."""
    return tuple(re.split(r" \((\d{4})\)\. ", entry, maxsplit=1))


def _shorten_entry(entry: str) -> str:
    authors, year, _ = _parse_entry(entry)
    surnames = [author.partition(",")[0] for author in re.split(r"(?<=\.)(?:,| and) ", authors)]
    return f"{surnames[0]} et al., {year}" if len(surnames) > 2 else f"{' & '.join(surnames)}, {year}"


def _format_reference(entry: str) -> Reference:
    authors, year, remainder = _parse_entry(entry)
    start = f"{authors.replace(' and ', ', & ')} ({year}). "
    if article := re.fullmatch(r"(.+[.?] )([^.?]+) (\d+)((?:\(\d+\))?, [\d–]+\.)", remainder):
        return Reference(start + article[1], f"{article[2]}, {article[3]}", article[4])
    title, separator, publisher = remainder.partition(". ")
    return Reference(start, title, separator + publisher)
