"""The parts of a model folder. `runtime.model` loads them."""
