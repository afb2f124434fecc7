"""CUDA toolkits, their host compilers, GPU architectures and the flags of nvcc."""
