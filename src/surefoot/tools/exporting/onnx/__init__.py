"""Translating a traced policy into an ONNX model."""
