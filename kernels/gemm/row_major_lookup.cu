// Reads single rows back from a row-major weight.
#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/row_major_codec.h"

template <typename T>
DEVICE void look_up_rows(const brolly_row_lookup_t& arguments) {
  begin_kernel();
  const brolly_lookup_t& lookup = arguments.lookup;
  Weights weights = {(const uint8_t*)lookup.packed, arguments.layout, lookup.format.bits};
  int k = lookup.format.k;
  constexpr int RUN = RUN_PIECES * PIECE;
  for (int64_t i = block_x(); i < lookup.count; i += arguments.blocks) {
    int64_t index = lookup.index_type == BROLLY_TYPE_I32 ? ((const int32_t*)lookup.indices)[i]
                                                         : ((const int64_t*)lookup.indices)[i];
    int row = (int)brolly_checked_index(lookup.fault, index, lookup.format.n);
    for (int column = thread_index() * RUN; column < k; column += THREADS * RUN) {
      Run<T, RUN_PIECES> run = {};
      load_run<PlainInstructions>(weights, row, column, run);
      UNROLL for (int piece = 0; piece < RUN_PIECES; ++piece) {
        int at = column + piece * PIECE;
        store_piece((T*)lookup.y + i * k + at, k - at, weight_piece(weights, run, column, piece));
      }
    }
  }
}

#define INSTANCE(name, type)                                      \
  KERNEL(name, THREADS, 2, const brolly_row_lookup_t arguments) { \
    look_up_rows<ELEMENT(type)>(arguments);                       \
  }
#include "kernels/gemm/row_major_lookup.inc"
