"""A model as a file to share: safetensors, a folder for the Hugging Face Hub, or ONNX."""
