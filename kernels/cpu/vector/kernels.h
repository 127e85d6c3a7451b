// Every kernel that is compiled once for each instruction set. See vector.h.
#ifndef BROLLY_KERNELS_CPU_VECTOR_KERNELS_H_
#define BROLLY_KERNELS_CPU_VECTOR_KERNELS_H_

#include "kernels/cpu/vector/attend.h"
#include "kernels/cpu/vector/cache_append.h"
#include "kernels/cpu/vector/conv.h"
#include "kernels/cpu/vector/dot_attention.h"
#include "kernels/cpu/vector/matmul.h"
#include "kernels/cpu/vector/product_stream.h"
#include "kernels/cpu/vector/product_tiles.h"

#endif  // BROLLY_KERNELS_CPU_VECTOR_KERNELS_H_
