"""Reading data: formats, class counts, samplers and the feature cache. Imports no toolkit."""
