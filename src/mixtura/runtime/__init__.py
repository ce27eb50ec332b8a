"""What every computation stands on: the JIT decorator, threads, seeds, progress and row blocks."""
