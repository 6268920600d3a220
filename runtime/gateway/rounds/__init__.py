"""When to adapt, on what data, and where."""
