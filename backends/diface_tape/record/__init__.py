"""Running f on stand-in values, which leaves a tape."""
