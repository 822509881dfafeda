"""Records what a program feeds to ONNX Runtime.

The command carries these modules, and copies them to where any Python from 3.9 on finds them. So they import nothing
else of ours, and NumPy only once ONNX Runtime is loaded.
"""
