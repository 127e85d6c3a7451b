// Which files a model may name as its weights. A model from a stranger must not read any others.
#ifndef BROLLY_GRAPH_CONFINEMENT_H_
#define BROLLY_GRAPH_CONFINEMENT_H_

#include <stdbool.h>

// True if a location is absolute, or has more ".." than it has folders. Touches no disk.
bool brolly_location_climbs_out(const char* location);

// True if `real_path`, which holds no links, lies in the model's folder, beside the file that the
// model itself links to, or among the blobs of the Hugging Face cache that holds the model.
// `model_path` may name no file.
bool brolly_is_confined(const char* real_path, const char* folder, const char* model_path);

#endif  // BROLLY_GRAPH_CONFINEMENT_H_
