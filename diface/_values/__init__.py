"""The user's values as flat lists of arrays, and back."""
