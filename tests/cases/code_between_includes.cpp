// Code before and between the includes sees only what was included so far.
// expect: ours theirs 3
namespace at {
inline const char* numel(...) { return "ours"; }
}  // namespace at
#ifndef TORCH_CHECK
const char* const before = at::numel(0);
#endif

#include <ATen/core/Tensor.h>
const char* const between = sizeof(at::Tensor) == sizeof(void*) ? "theirs" : "other";

#include <ATen/ATen.h>
#include <c10/util/irange.h>

#include <cstdio>

int main() {
  long total = 0;
  for (auto index : c10::irange(at::numel(at::ones({3})))) total += index;
  std::printf("%s %s %ld\n", before, between, total);
}
