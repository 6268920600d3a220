"""The command line. Modules import what is heavy inside their commands, so start-up is quick."""
