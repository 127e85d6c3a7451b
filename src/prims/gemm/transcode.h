// The step of loading that brings a stored weight into a form which a family packs.
#ifndef BROLLY_PRIMS_GEMM_TRANSCODE_H_
#define BROLLY_PRIMS_GEMM_TRANSCODE_H_

#include "kernels/gemm/transcode_args.h"
#include "src/prims/core/emitter.h"

brolly_row_bytes_t brolly_row_bytes(const brolly_weight_format_t* format);

// Fills in the work, the bytes and the threads. Of a stack, `rows` covers whole matrices.
brolly_status_t brolly_emit_transcode(brolly_emitter_t* emitter, brolly_transcode_t transcode,
                                      int64_t rows);

#endif  // BROLLY_PRIMS_GEMM_TRANSCODE_H_
