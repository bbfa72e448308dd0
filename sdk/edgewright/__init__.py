"""Take a trained model to a small device, and prove that it works there."""
