// The files that hold a model's external weights. Each is opened and checked on first use.
#ifndef BROLLY_GRAPH_WEIGHT_FILE_H_
#define BROLLY_GRAPH_WEIGHT_FILE_H_

#include "brolly/file.h"
#include "src/graph/graph.h"

// The graph's record of the file at `location`, relative to the model's folder. Touches no disk.
brolly_status_t brolly_weight_file_find(brolly_graph_t* graph, const char* location,
                                        brolly_weight_file_t** out_file);

const char* brolly_weight_file_location(const brolly_weight_file_t* file);

// The open file of a constant, once it is known to lie in the model's folder and to hold all of the
// constant's bytes. The graph may close it when it opens another, so retain it to keep it.
brolly_status_t brolly_weight_file_open(const brolly_value_t* constant, brolly_file_t** out_file);

// `offset` counts from the constant's first byte.
brolly_status_t brolly_weight_file_read(const brolly_value_t* constant, size_t offset, size_t bytes,
                                        void* out_data);

void brolly_weight_files_close(brolly_graph_t* graph);

#endif  // BROLLY_GRAPH_WEIGHT_FILE_H_
