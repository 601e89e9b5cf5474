"""From a user's own files to a config: `reot inspect` and `reot init`."""
