"""One folder a model family. Each names its task `TASK`."""
