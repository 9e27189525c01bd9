"""`solve`: a good policy for any problem, with nothing to tune."""
