"""From a table and options to one `AnalysisResult`, which every output reads.

Nothing here imports scikit-learn or Matplotlib.
"""
