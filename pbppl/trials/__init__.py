"""What to try next: a randomised policy, what it costs, and how long it must run. docs/exploring.md has the method."""
