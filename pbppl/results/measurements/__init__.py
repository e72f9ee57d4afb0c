"""What is shown and stored of a fit on measurements."""
