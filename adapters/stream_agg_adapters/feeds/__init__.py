"""Live feeds: each is a `stream_agg.sources.Source`."""
