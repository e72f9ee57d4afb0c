"""What both state spaces share: a log made ready for fitting, its folds and weights, and what a space must supply."""
