"""What happens to frames before a metric sees them: codecs and defences."""
