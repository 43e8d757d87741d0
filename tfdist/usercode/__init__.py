"""The user's own code: naming it, finding it, keeping a copy and calling it."""
