// Chooses the kernel of a convolution, and how to divide it among blocks.
#ifndef BROLLY_PRIMS_CONV_TILES_H_
#define BROLLY_PRIMS_CONV_TILES_H_

#include "kernels/args/conv.h"
#include "src/prims/emitter.h"

// Fills in the tiles and splits of `conv`.
brolly_status_t brolly_emit_conv_tiles(brolly_emitter_t* emitter, brolly_conv_t conv);

#endif  // BROLLY_PRIMS_CONV_TILES_H_
