"""Training methods: functions from a `TrainingJob` to a `Fitted`, listed in `training.METHODS`."""
