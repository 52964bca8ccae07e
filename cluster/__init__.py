"""Where things run: settings, Ray, storage, and MLflow's runs and registry."""
