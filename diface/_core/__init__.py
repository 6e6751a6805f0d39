"""The path of a call: arguments -> leaves -> kernel -> backend -> leaves -> result."""
