"""Evaluates an ONNX graph on symbolic inputs, and lowers what it computed to layers."""
