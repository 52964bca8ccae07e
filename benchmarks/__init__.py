"""Each case and its baseline, in turn in one run. See docs/performance.md."""
