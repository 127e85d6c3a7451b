// One item of linear quantisation.
#ifndef BROLLY_KERNELS_SIMPLE_QUANTISE_H_
#define BROLLY_KERNELS_SIMPLE_QUANTISE_H_

#include "kernels/args/quantise.h"
#include "kernels/simple/element.h"

DEVICE int64_t load_code(const brolly_quantise_t* a, const void* codes, int64_t at) {
  if (a->in_nibbles) return brolly_nibble(codes, a->code_type, at);
  return load_integer(codes, a->code_type, at);
}

DEVICE int64_t scale_index(const brolly_quantise_t* a, int64_t item) {
  if (a->length == 1 && !a->block) return 0;
  int64_t line = quotient(item, a->inner);
  int64_t outer = quotient(line, a->length);
  int64_t position = line - outer * a->length;
  if (!a->block) return position;
  int64_t block = outer * (quotient(a->length - 1, a->block) + 1) + quotient(position, a->block);
  return item + (block - line) * a->inner;
}

DEVICE void quantise_item(const brolly_quantise_t* a, int64_t item) {
  int64_t at = scale_index(a, item);
  float scale = a->scales ? load_float(a->scales, a->scale_type, at) : 1.0f;
  int64_t zero = a->zeros ? load_code(a, a->zeros, at) : 0;
  if (!a->writes_codes) {
    store_float(a->reals, a->real_type, item, (float)(load_code(a, a->codes, item) - zero) * scale);
    return;
  }
  float code = __builtin_rintf(load_float(a->reals, a->real_type, item) / scale) + (float)zero;
  // NaN becomes the lowest code.
  code = code > a->lowest ? code : a->lowest;
  store_integer(a->codes, a->code_type, item, (int32_t)(code < a->highest ? code : a->highest));
}

#endif  // BROLLY_KERNELS_SIMPLE_QUANTISE_H_
