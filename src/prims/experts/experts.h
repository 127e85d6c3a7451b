// What loading needs to know of a mixture of experts.
#ifndef BROLLY_PRIMS_EXPERTS_EXPERTS_H_
#define BROLLY_PRIMS_EXPERTS_EXPERTS_H_

#include "src/graph/graph.h"
#include "src/prims/core/target.h"

// Sets the family of a stack of experts. Where no kernel decodes FP4, it also widens the format.
void brolly_choose_expert_layout(const brolly_target_t* target, brolly_weight_t* weight);

#endif  // BROLLY_PRIMS_EXPERTS_EXPERTS_H_
