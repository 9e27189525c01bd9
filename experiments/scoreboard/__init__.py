"""`ifdd scoreboard`: our learners beside their rivals, on our problems and on those of others."""
