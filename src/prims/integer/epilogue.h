// The inputs and the steps that products and convolutions of codes share. `sums` is the shape of
// the result before a residual broadcasts it.
#ifndef BROLLY_PRIMS_INTEGER_EPILOGUE_H_
#define BROLLY_PRIMS_INTEGER_EPILOGUE_H_

#include "kernels/integer/args.h"
#include "src/prims/core/primitive.h"

// Checks the inputs from the bias on, and sets the output's shape.
brolly_status_t brolly_infer_integer_epilogue(const brolly_call_t* call, const brolly_shape_t* sums,
                                              int64_t columns);

// Fills in both epilogues, but for b's sums and the steps of the operands' line values.
brolly_status_t brolly_begin_integer_epilogue(brolly_emitter_t* emitter, const brolly_call_t* call,
                                              const brolly_shape_t* sums, int32_t columns,
                                              brolly_integer_gemm_t* problem);

// Comes after the launch that applied those. A residual of another shape than the sums was left out
// of them, and is added here.
brolly_status_t brolly_end_integer_epilogue(brolly_emitter_t* emitter, const brolly_call_t* call,
                                            const brolly_shape_t* sums,
                                            const brolly_integer_gemm_t* problem);

#endif  // BROLLY_PRIMS_INTEGER_EPILOGUE_H_
