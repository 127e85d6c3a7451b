#include "src/graph/constant.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/arch/scalar.h"
#include "src/base/checked.h"
#include "src/graph/weight_file.h"

#define NARROWED_FLOATS 1024
#define COMPARISON_BYTES (1 << 18)
// As many rows as make a column's elements one cache line.
#define TRANSPOSED_ROWS 32

brolly_status_t brolly_constant_create(brolly_graph_t* graph, brolly_type_t type, int64_t count,
                                       brolly_value_t** out_value, void** out_data) {
  size_t size = (size_t)brolly_type_size(type);
  *out_value = NULL;
  *out_data = brolly_graph_allocate(graph, (size_t)count, size);
  if (!*out_data) return brolly_out_of_host_memory();
  BROLLY_TRY(brolly_graph_add_value(graph, type, out_value));
  (*out_value)->shape = (brolly_shape_t){1, {count}};
  (*out_value)->is_constant = true;
  (*out_value)->constant = (brolly_constant_t){.data = *out_data, .bytes = (size_t)count * size};
  return NULL;
}

brolly_status_t brolly_constant_from_integers(brolly_graph_t* graph, const int64_t* integers,
                                              size_t count, brolly_value_t** out_value) {
  void* data;
  BROLLY_TRY(brolly_constant_create(graph, BROLLY_TYPE_I64, (int64_t)count, out_value, &data));
  if (count) memcpy(data, integers, count * sizeof(*integers));
  return NULL;
}

static brolly_status_t read_stored(const brolly_value_t* value, size_t offset, size_t bytes,
                                   void* out_data) {
  if (bytes == 0) return NULL;
  if (value->constant.file) return brolly_weight_file_read(value, offset, bytes, out_data);
  memcpy(out_data, (const char*)value->constant.data + offset, bytes);
  return NULL;
}

brolly_status_t brolly_constant_read(const brolly_value_t* value, size_t offset, size_t bytes,
                                     void* out_data) {
  if (!value->constant.is_narrowed) return read_stored(value, offset, bytes, out_data);
  float floats[NARROWED_FLOATS] = {0};
  float largest = brolly_largest_finite(value->type);
  int64_t total = (int64_t)(bytes / sizeof(uint16_t));
  for (int64_t first = 0; first < total; first += NARROWED_FLOATS) {
    int64_t count = brolly_min(NARROWED_FLOATS, total - first);
    BROLLY_TRY(read_stored(value, 2 * offset + (size_t)first * sizeof(float),
                           (size_t)count * sizeof(float), floats));
    for (int64_t index = 0; index < count; ++index) {
      float number = floats[index];
      if (isfinite(number) && fabsf(number) > largest) number = copysignf(largest, number);
      brolly_store_float(out_data, first + index, value->type, number);
    }
  }
  return NULL;
}

bool brolly_constant_integers(const brolly_value_t* value, int64_t count, int64_t* out_integers) {
  if (!value || !value->is_constant || value->type != BROLLY_TYPE_I64) return false;
  if (brolly_shape_count(&value->shape) != count) return false;
  brolly_status_t status = brolly_constant_read(value, 0, value->constant.bytes, out_integers);
  bool was_read = status == NULL;
  brolly_status_free(status);
  return was_read;
}

bool brolly_constant_floats(const brolly_value_t* value, int64_t count, float* out_floats) {
  if (!value || !value->is_constant || !brolly_type_is_float(value->type)) return false;
  if (brolly_shape_count(&value->shape) != count) return false;
  brolly_status_t status = brolly_constant_read(value, 0, value->constant.bytes, out_floats);
  bool was_read = status == NULL;
  brolly_status_free(status);
  // Widening in place goes backwards.
  for (int64_t index = count - 1; was_read && value->type != BROLLY_TYPE_F32 && index >= 0;
       --index) {
    uint16_t bits;
    memcpy(&bits, (const char*)out_floats + index * sizeof(bits), sizeof(bits));
    out_floats[index] = value->type == BROLLY_TYPE_F16 ? float_from_f16(bits)
                                                       : float_from_bits((uint32_t)bits << 16);
  }
  return was_read;
}

brolly_status_t brolly_constant_alias(brolly_graph_t* graph, const brolly_value_t* value,
                                      brolly_value_t** out_alias) {
  BROLLY_TRY(brolly_graph_add_value(graph, value->type, out_alias));
  (*out_alias)->name = value->name;
  (*out_alias)->shape = value->shape;
  (*out_alias)->is_constant = true;
  (*out_alias)->constant = value->constant;
  return NULL;
}

brolly_status_t brolly_constant_packed(brolly_graph_t* graph, const brolly_value_t* value,
                                       const brolly_filter_t* filter, brolly_value_t** out_alias) {
  brolly_packing_t* packing = brolly_graph_allocate(graph, 1, sizeof(*packing));
  if (!packing) return brolly_out_of_host_memory();
  packing->filter = *filter;
  BROLLY_TRY(brolly_constant_alias(graph, value, out_alias));
  (*out_alias)->packing = packing;
  return NULL;
}

brolly_status_t brolly_constant_narrow(brolly_graph_t* graph, const brolly_value_t* value,
                                       brolly_type_t type, brolly_value_t** out_narrow) {
  BROLLY_TRY(brolly_constant_alias(graph, value, out_narrow));
  (*out_narrow)->type = type;
  (*out_narrow)->constant.bytes /= 2;
  (*out_narrow)->constant.is_narrowed = true;
  return NULL;
}

// The bytes where they lie in memory, or else in `buffer`.
static brolly_status_t view_bytes(const brolly_value_t* value, size_t offset, size_t bytes,
                                  char* buffer, const char** out_bytes) {
  *out_bytes = value->constant.file ? buffer : (const char*)value->constant.data + offset;
  return value->constant.file ? brolly_constant_read(value, offset, bytes, buffer) : NULL;
}

brolly_status_t brolly_constants_equal(const brolly_value_t* a, const brolly_value_t* b,
                                       bool* out_equal) {
  *out_equal = a && b ? a->constant.bytes == b->constant.bytes : a == b;
  if (a == b || !*out_equal) return NULL;
  const brolly_constant_t* place = &a->constant;
  if (place->file == b->constant.file &&
      (place->file ? place->offset == b->constant.offset : place->data == b->constant.data)) {
    return NULL;
  }
  char* buffers = malloc((size_t)2 * COMPARISON_BYTES);
  if (!buffers) return brolly_out_of_host_memory();
  brolly_status_t status = NULL;
  for (size_t offset = 0; *out_equal && offset < a->constant.bytes; offset += COMPARISON_BYTES) {
    size_t bytes = (size_t)brolly_min(COMPARISON_BYTES, (int64_t)(a->constant.bytes - offset));
    const char* left;
    const char* right;
    status = view_bytes(a, offset, bytes, buffers, &left);
    if (!status) status = view_bytes(b, offset, bytes, buffers + COMPARISON_BYTES, &right);
    *out_equal = !status && memcmp(left, right, bytes) == 0;
  }
  free(buffers);
  return status;
}

// Whether `rows` rows of `width` elements are the first columns of `other`, whose rows are `stride`
// elements apart. Elements have two or four bytes.
static bool rows_are_columns(const char* band, size_t rows, size_t width, const char* other,
                             size_t stride, size_t size) {
  for (size_t column = 0; column < width; ++column) {
    for (size_t row = 0; row < rows; ++row) {
      const char* left = band + (row * width + column) * size;
      const char* right = other + (column * stride + row) * size;
      if ((size == 2 ? memcmp(left, right, 2) : memcmp(left, right, 4)) != 0) return false;
    }
  }
  return true;
}

brolly_status_t brolly_constants_transposed(const brolly_value_t* a, const brolly_value_t* b,
                                            bool* out_equal) {
  // One is read in bands. The other must be in memory, as a transpose that ORT has folded is.
  const brolly_value_t* banded = b->constant.file ? b : a;
  const brolly_value_t* whole = b->constant.file ? a : b;
  size_t size = (size_t)brolly_type_size(a->type);
  *out_equal = !whole->constant.file && (size == 2 || size == 4) &&
               a->shape.dims[0] == b->shape.dims[1] && a->shape.dims[1] == b->shape.dims[0];
  if (!*out_equal) return NULL;

  size_t height = (size_t)banded->shape.dims[0];
  size_t width = (size_t)banded->shape.dims[1];
  char* buffer = malloc(TRANSPOSED_ROWS * width * size);
  if (!buffer) return brolly_out_of_host_memory();
  brolly_status_t status = NULL;
  for (size_t row = 0; *out_equal && row < height; row += TRANSPOSED_ROWS) {
    size_t rows = (size_t)brolly_min(TRANSPOSED_ROWS, (int64_t)(height - row));
    const char* band;
    status = view_bytes(banded, row * width * size, rows * width * size, buffer, &band);
    const char* columns = (const char*)whole->constant.data + row * size;
    *out_equal = !status && rows_are_columns(band, rows, width, columns, height, size);
  }
  free(buffer);
  return status;
}
