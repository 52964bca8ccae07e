"""The Ray Serve application, its HTTP API and its page."""
