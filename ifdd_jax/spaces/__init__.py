"""Observations and actions in the user's own forms, and the codes that learners use for them."""
