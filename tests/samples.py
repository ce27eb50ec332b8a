"""Small inputs with known answers, shared by the tests."""

import numpy as np

R = np.random.RandomState

BLOB_LABELS = np.repeat([0, 1, 2], 50)
BLOBS = R(0).randn(150, 2) + np.array([[0, 0], [8, 0], [0, 8.0]])[BLOB_LABELS]

GROUPS = np.repeat([0, 1], 150)
LIKERT = np.clip(np.round(R(1).randn(300, 4) * 0.9 + np.where(GROUPS, 4, 2)[:, None]), 1, 5)
YES_NO = (R(2).rand(300, 6) < np.where(GROUPS, 0.85, 0.15)[:, None]).astype(int)
