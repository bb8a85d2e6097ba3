"""What the benchmarks share: the apps and the model, the systems under test, and helpers that measure."""
