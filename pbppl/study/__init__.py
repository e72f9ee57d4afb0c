"""What both state spaces share before a prior is fitted, and what each must supply."""
