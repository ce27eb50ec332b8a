"""How hard a mixture is to cluster, and mixtures and samples of a chosen difficulty."""
