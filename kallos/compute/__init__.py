"""How a task runs: devices, precision, the optimiser step, inference and ONNX."""
