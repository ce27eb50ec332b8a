"""Small classic data sets, each as a DataFrame."""

from pathlib import Path

import pandas as pd

DATA_DIRECTORY = Path(__file__).parent


def iris() -> pd.DataFrame:
    """Four measurements, in cm, and the species of 150 irises (Anderson 1935; Fisher 1936).

    Returns
    -------
    DataFrame
        150 rows and 5 columns.
    """
    return pd.read_csv(DATA_DIRECTORY / "iris.csv")


def faithful() -> pd.DataFrame:
    """272 eruptions of Old Faithful and the waits between them, in minutes (Azzalini and Bowman 1990).

    Returns
    -------
    DataFrame
        272 rows and 2 columns.
    """
    return pd.read_csv(DATA_DIRECTORY / "faithful.csv")


def carcinoma() -> pd.DataFrame:
    """Seven pathologists' ratings of 118 slides: 1 is no carcinoma, 2 is carcinoma (Agresti 2002).

    Returns
    -------
    DataFrame
        118 rows and 7 columns.
    """
    return _expand_counts("carcinoma.csv")


def values() -> pd.DataFrame:
    """216 people's answers to four questions on role conflict (Stouffer and Toby 1951; Goodman 1974).

    Returns
    -------
    DataFrame
        216 rows and 4 columns.
    """
    return _expand_counts("values.csv")


def _expand_counts(name: str) -> pd.DataFrame:
    patterns = pd.read_csv(DATA_DIRECTORY / name)
    return patterns.loc[patterns.index.repeat(patterns.pop("count"))].reset_index(drop=True)
