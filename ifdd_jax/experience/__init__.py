"""Where steps come from: simulators, their episodes, and logs."""
