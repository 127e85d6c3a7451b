// Making and reading constants while a model is being built.
#ifndef BROLLY_GRAPH_CONSTANT_H_
#define BROLLY_GRAPH_CONSTANT_H_

#include "src/graph/graph.h"

// A vector of zeros in the graph's own memory, for the caller to fill.
brolly_status_t brolly_constant_create(brolly_graph_t* graph, brolly_type_t type, int64_t count,
                                       brolly_value_t** out_value, void** out_data);

brolly_status_t brolly_constant_from_integers(brolly_graph_t* graph, const int64_t* integers,
                                              size_t count, brolly_value_t** out_value);

// A range within the constant's bytes.
brolly_status_t brolly_constant_read(const brolly_value_t* value, size_t offset, size_t bytes,
                                     void* out_data);

// Whether `value`, which may be NULL, is a readable constant of exactly `count` int64 elements. A
// file that cannot be read is reported when the weights are loaded.
bool brolly_constant_integers(const brolly_value_t* value, int64_t count, int64_t* out_integers);

// Likewise, of any float type.
bool brolly_constant_floats(const brolly_value_t* value, int64_t count, float* out_floats);

// Another value for the same bytes, which may then take another shape or layout.
brolly_status_t brolly_constant_alias(brolly_graph_t* graph, const brolly_value_t* value,
                                      brolly_value_t** out_alias);

// An alias that loading lays out as this filter.
brolly_status_t brolly_constant_packed(brolly_graph_t* graph, const brolly_value_t* value,
                                       const brolly_filter_t* filter, brolly_value_t** out_alias);

// An alias of a float32 constant, in a 16-bit type. Nothing is converted yet.
brolly_status_t brolly_constant_narrow(brolly_graph_t* graph, const brolly_value_t* value,
                                       brolly_type_t type, brolly_value_t** out_narrow);

// Whether two constants hold the same bytes. Here and below, neither may be narrowed.
brolly_status_t brolly_constants_equal(const brolly_value_t* a, const brolly_value_t* b,
                                       bool* out_equal);

// Whether two matrices of one type are each other's transposes.
brolly_status_t brolly_constants_transposed(const brolly_value_t* a, const brolly_value_t* b,
                                            bool* out_equal);

#endif  // BROLLY_GRAPH_CONSTANT_H_
