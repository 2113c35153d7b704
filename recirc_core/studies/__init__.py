"""The paper's experiments, each a small function over the engine. docs/experiments.md has their protocols."""
