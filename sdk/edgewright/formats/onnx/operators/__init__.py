"""ONNX's operators as functions over the core ones. Every module in this folder is loaded; see `registry`."""
