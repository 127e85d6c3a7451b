#include "src/prims/steps_portable.h"

#include "src/prims/attention_family.h"

// Each thread of the cache carry moves about this many bytes.
enum { CARRY_THREAD_BYTES = 64 };

brolly_status_t brolly_emit_product_norm(brolly_emitter_t* emitter, brolly_product_t* product) {
  if (!product->norm_weight) return NULL;
  brolly_type_t type = product->format.type;
  brolly_product_norm_t arguments = {.product = *product,
                                     .blocks = brolly_looping_blocks(product->m)};
  size_t row_bytes = (size_t)product->format.k * (size_t)brolly_type_size(type);
  BROLLY_TRY(brolly_emitter_scratch(emitter, product->m, row_bytes, &arguments.normalised));
  product->x = arguments.normalised;
  product->norm_weight = NULL;
  return brolly_emit(emitter, BROLLY_KERNEL_FOR(type, product_norm),
                     brolly_portable_grid(arguments.blocks, 1), &arguments, sizeof arguments);
}

brolly_status_t brolly_emit_product_finish(brolly_emitter_t* emitter,
                                           const brolly_product_t* product, const float* partials,
                                           int32_t splits) {
  int64_t pieces = product->m * brolly_ceil_div(product->format.n, BROLLY_PIECE);
  brolly_product_finish_t arguments = {
      .product = *product,
      .partials = partials,
      .splits = splits,
      .blocks = brolly_looping_blocks(brolly_ceil_div(pieces, BROLLY_PORTABLE_THREADS)),
  };
  return brolly_emit(emitter, BROLLY_KERNEL_FOR(product->format.type, product_finish),
                     brolly_portable_grid(arguments.blocks, 1), &arguments, sizeof arguments);
}

brolly_status_t brolly_emit_cache_carry(brolly_emitter_t* emitter,
                                        const brolly_attention_t* attention) {
  if (attention->past_key == attention->present_key &&
      attention->past_value == attention->present_value) {
    return NULL;
  }
  int64_t head_bytes =
      (int64_t)attention->capacity * attention->head_size * brolly_type_size(attention->type);
  int32_t parts = brolly_looping_blocks(
      brolly_ceil_div(head_bytes, (int64_t)BROLLY_PORTABLE_THREADS * CARRY_THREAD_BYTES));
  int64_t heads = (int64_t)attention->batch * attention->kv_heads;
  brolly_cache_carry_t arguments = {
      .attention = *attention,
      .parts = parts,
      .blocks = brolly_looping_blocks(heads * parts) / parts * parts,
  };
  return brolly_emit(emitter, BROLLY_KERNEL_cache_carry, brolly_portable_grid(arguments.blocks, 2),
                     &arguments, sizeof arguments);
}

brolly_status_t brolly_emit_cache_append(brolly_emitter_t* emitter,
                                         const brolly_attention_t* attention, void** out_queries) {
  int64_t rows = (int64_t)attention->batch * attention->tokens;
  size_t row_bytes = (size_t)attention->heads * (size_t)attention->head_size *
                     (size_t)brolly_type_size(attention->type);
  BROLLY_TRY(brolly_emitter_scratch(emitter, rows, row_bytes, out_queries));
  brolly_cache_append_t arguments = {
      .attention = *attention, .queries = *out_queries, .blocks = brolly_looping_blocks(rows)};
  return brolly_emit(emitter, BROLLY_KERNEL_FOR(attention->type, cache_append),
                     brolly_portable_grid(arguments.blocks, 1), &arguments, sizeof arguments);
}
