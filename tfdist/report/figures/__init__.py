"""This package says what each figure holds, and draws it."""
