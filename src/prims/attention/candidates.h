// The GPU's attention kernels as the chooser sees them, one for each row.
#ifndef BROLLY_PRIMS_ATTENTION_CANDIDATES_H_
#define BROLLY_PRIMS_ATTENTION_CANDIDATES_H_

#include "kernels/common.h"
#include "kernels/rows.h"

// The problems that a kernel takes. Each kind includes those before it.
typedef enum brolly_problems_t {
  BROLLY_PROBLEMS_DENSE,    // none of which brolly_is_general
  BROLLY_PROBLEMS_UNCODED,  // ragged and paged ones too
  BROLLY_PROBLEMS_GENERAL,  // quantised caches too
} brolly_problems_t;

typedef struct brolly_decode_kernel_t {
  brolly_kernel_id_t id;
  brolly_type_t type;
  brolly_problems_t problems;
  int32_t head_size;  // that it pads heads to; 0 if it takes them as they are
  int32_t queries;    // of a tile
  int32_t keys;       // of a step
  int32_t threads;
  int32_t shared_bytes;  // 0 if it needs room for its queries alone
  int32_t resident;
  int32_t filling;     // blocks that keep a processor's share of the memory busy
  int32_t key_cycles;  // for a key and a value of 128 channels
  bool needs_aligned_rows;
  bool needs_update;  // it runs only for one new token, whose update it does
  // It can do that update if a group has at most so many heads. 0 for never.
  int32_t updated_heads;
} brolly_decode_kernel_t;

typedef struct brolly_prefill_kernel_t {
  brolly_kernel_id_t id;
  brolly_type_t type;
  brolly_problems_t problems;
  int32_t head_size;  // that it pads heads to; 0 if it takes any
  int32_t channels;   // of the output, for each task
  int32_t queries;    // of a tile
  int32_t keys;       // of a step
  int32_t threads;
  int32_t shared_bytes;
  int32_t resident;
  int32_t rate;  // multiply-adds a cycle
  bool adjusts_scores;
  bool is_persistent;
  bool splits_floats;
} brolly_prefill_kernel_t;

// Each list ends with a type of BROLLY_TYPE_NONE.
extern const brolly_decode_kernel_t brolly_decode_kernels[];
extern const brolly_prefill_kernel_t brolly_prefill_kernels[];

#endif  // BROLLY_PRIMS_ATTENTION_CANDIDATES_H_
