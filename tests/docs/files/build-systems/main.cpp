#include <torch/version.h>

int main() { return TORCH_VERSION_MAJOR < 1; }
