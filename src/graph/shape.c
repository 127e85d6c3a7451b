#include "src/graph/shape.h"

#include <inttypes.h>
#include <stdio.h>

#include "src/base/checked.h"

brolly_shape_text_t brolly_shape_format(const brolly_shape_t* shape) {
  if (shape->rank < 0) return (brolly_shape_text_t){"[...]"};
  brolly_shape_text_t result = {"["};
  size_t length = 1;
  for (int axis = 0; axis < shape->rank; ++axis) {
    const char* separator = axis ? ", " : "";
    char* end = result.text + length;
    size_t room = sizeof(result.text) - length;
    length += shape->dims[axis] < 0
                  ? snprintf(end, room, "%s?", separator)
                  : snprintf(end, room, "%s%" PRId64, separator, shape->dims[axis]);
  }
  result.text[length] = ']';
  return result;
}

int64_t brolly_shape_count(const brolly_shape_t* shape) {
  if (shape->rank < 0) return BROLLY_UNKNOWN;
  int64_t count = 1;
  bool empty = false;
  for (int axis = 0; axis < shape->rank; ++axis) {
    int64_t dim = shape->dims[axis];
    if (dim == 0) {
      empty = true;
    } else if (dim < 0 || __builtin_mul_overflow(count, dim, &count) ||
               count > BROLLY_MAX_ELEMENTS) {
      return BROLLY_UNKNOWN;
    }
  }
  return empty ? 0 : count;
}

int64_t brolly_shape_span(const brolly_shape_t* shape, int first, int end) {
  int64_t count = 1;
  for (int axis = first; axis < end; ++axis) count *= shape->dims[axis];
  return count;
}

brolly_status_t brolly_shape_broadcast(const brolly_shape_t* a, const brolly_shape_t* b,
                                       brolly_shape_t* out_shape) {
  brolly_shape_t result = {.rank = (int32_t)brolly_max(a->rank, b->rank)};
  for (int back = 1; back <= result.rank; ++back) {
    int64_t left = back <= a->rank ? a->dims[a->rank - back] : 1;
    int64_t right = back <= b->rank ? b->dims[b->rank - back] : 1;
    if (left != right && left != 1 && right != 1) {
      return brolly_error(BROLLY_INVALID_ARGUMENT, "cannot broadcast shape %s with shape %s",
                          BROLLY_SHAPE_TEXT(a), BROLLY_SHAPE_TEXT(b));
    }
    result.dims[result.rank - back] = left == 1 ? right : left;
  }
  *out_shape = result;
  return NULL;
}

brolly_status_t brolly_resolve_axis(int64_t axis, int rank, int* out_axis) {
  *out_axis = 0;
  if (axis < -rank || axis >= rank) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "axis %" PRId64 " is out of range for rank %d",
                        axis, rank);
  }
  *out_axis = brolly_wrap_axis(axis, rank);
  return NULL;
}

const char* brolly_type_name(int32_t type) {
  static const char* const names[] = {
      "unknown",  "float32", "uint8",   "int8",    "uint16", "int16",  "int32",     "int64",
      "string",   "bool",    "float16", "float64", "uint32", "uint64", "complex64", "complex128",
      "bfloat16", "float8",  "float8",  "float8",  "float8", "uint4",  "int4",      "float4"};
  return names[type > 0 && (size_t)type < BROLLY_COUNT_OF(names) ? type : 0];
}
