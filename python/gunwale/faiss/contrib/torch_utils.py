"""FAISS takes PyTorch's tensors once this module is imported. `gunwale.faiss` always does."""
