"""Targets, trials, the worker and the ONNX Runtime reference."""
