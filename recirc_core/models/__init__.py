"""From a checkpoint to something that the engine can run."""
