// Kernels that move elements about.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/movement/args.h"
#include "kernels/movement/move.h"

#define INSTANCE(name, kind, arguments_t, function) kind##_KERNEL(name, arguments_t, function)
#include "kernels/movement/move.inc"
