"""The default clustering: a choice among partitions from several views of the table."""
