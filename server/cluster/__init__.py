"""Where workers live, on threads or on Ray, and how they are watched. Nothing here knows about learning."""
