"""All SQL and files of a gateway: buffer, history and model versions."""
