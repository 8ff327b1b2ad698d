"""What the estimators share: parameter checks, defaults from the data, and the handling of results."""
