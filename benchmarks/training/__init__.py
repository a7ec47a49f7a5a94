"""What the training methods reach."""
