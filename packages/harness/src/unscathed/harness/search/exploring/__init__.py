"""`unscathed explore`: a search for the plan that breaks recovery."""
