"""What to run: cases, settings, evaluations and kinds, and how a suite is found and planned."""
