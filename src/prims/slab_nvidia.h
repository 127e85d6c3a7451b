// The kernels of kernels/args/slab.h, which NVIDIA's family of products weighs against its panels.
#ifndef BROLLY_PRIMS_SLAB_NVIDIA_H_
#define BROLLY_PRIMS_SLAB_NVIDIA_H_

#include "kernels/args/slab.h"
#include "src/prims/emitter.h"

// The estimate for the best of them, in cycles of an H100; infinite if none can take the product.
double brolly_slab_cycles(const brolly_target_t* target, const brolly_product_t* product);

brolly_status_t brolly_emit_slabs(brolly_emitter_t* emitter, const brolly_product_t* product,
                                  brolly_unit_layout_t layout);

#endif  // BROLLY_PRIMS_SLAB_NVIDIA_H_
