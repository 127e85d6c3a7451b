// Tensor shapes. In the graph a rank or dimension may be unknown; during a run all are known.
#ifndef BROLLY_GRAPH_SHAPE_H_
#define BROLLY_GRAPH_SHAPE_H_

#include "kernels/items.h"
#include "src/base/status.h"

#define BROLLY_UNKNOWN (-1)
// Keeps every byte count and offset far from overflow.
#define BROLLY_MAX_ELEMENTS (INT64_C(1) << 48)

typedef struct brolly_shape_t {
  int32_t rank;
  int64_t dims[BROLLY_MAX_RANK];
} brolly_shape_t;

typedef struct brolly_shape_text_t {
  char text[BROLLY_MAX_RANK * 22 + 3];
} brolly_shape_text_t;

// "[2, ?, 64]", for messages. The text lasts to the end of the full expression.
#define BROLLY_SHAPE_TEXT(shape) (brolly_shape_format(shape).text)
brolly_shape_text_t brolly_shape_format(const brolly_shape_t* shape);

static inline bool brolly_shape_equal(const brolly_shape_t* a, const brolly_shape_t* b) {
  if (a->rank != b->rank) return false;
  for (int axis = 0; axis < a->rank; ++axis) {
    if (a->dims[axis] != b->dims[axis]) return false;
  }
  return true;
}

static inline int64_t brolly_shape_last(const brolly_shape_t* shape) {
  return shape->rank > 0 ? shape->dims[shape->rank - 1] : BROLLY_UNKNOWN;
}

// The number of elements; BROLLY_UNKNOWN if the shape is not all known, or if its dimensions other
// than zero multiply to more than BROLLY_MAX_ELEMENTS.
int64_t brolly_shape_count(const brolly_shape_t* shape);

// The product of the dimensions in [first, end) of a shape whose count is known.
int64_t brolly_shape_span(const brolly_shape_t* shape, int first, int end);

// NumPy's rule. The result may alias either argument.
brolly_status_t brolly_shape_broadcast(const brolly_shape_t* a, const brolly_shape_t* b,
                                       brolly_shape_t* out_shape);

// Wraps a negative axis.
brolly_status_t brolly_resolve_axis(int64_t axis, int rank, int* out_axis);

// The same for an axis that is known to be in range.
static inline int brolly_wrap_axis(int64_t axis, int rank) {
  return (int)(axis < 0 ? axis + rank : axis);
}

// "float16"; accepts any of ONNX's type numbers.
const char* brolly_type_name(int32_t type);

#endif  // BROLLY_GRAPH_SHAPE_H_
