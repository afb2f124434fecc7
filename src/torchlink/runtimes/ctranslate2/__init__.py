"""CTranslate2, an inference engine for Transformer models."""
