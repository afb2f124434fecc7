#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

double tensor_median(const double* values, size_t count);

#ifdef __cplusplus
}
#endif
