"""The passes, one to a file. `lift.pipeline` calls them in order."""
