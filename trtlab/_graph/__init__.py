"""ONNX loading, analysis and surgery. Nothing here calls TensorRT."""
