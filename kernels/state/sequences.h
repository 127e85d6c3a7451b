// The sequences of a batch, whose tokens are numbered one after another, and their division into
// runs of tokens that blocks take.
#ifndef BROLLY_KERNELS_STATE_SEQUENCES_H_
#define BROLLY_KERNELS_STATE_SEQUENCES_H_

#include "kernels/common.h"

#define BROLLY_MAX_BATCH_TOKENS (1 << 29)

typedef struct brolly_sequences_t {
  const int32_t* offsets;  // count + 1 of them; NULL if the sequences are equally long
  brolly_fault_sink_t fault;
  int32_t count;   // at least 1
  int32_t tokens;  // of them all
} brolly_sequences_t;

typedef struct brolly_token_span_t {
  int32_t index;
  int32_t first;  // token
  int32_t length;
} brolly_token_span_t;

// A sequence with bad offsets is reported, and has no tokens.
BROLLY_INLINE brolly_token_span_t brolly_token_span(const brolly_sequences_t* all, int32_t index) {
  brolly_token_span_t sequence = {index, 0, 0};
  if (!all->offsets) {
    sequence.length = all->tokens / all->count;
    sequence.first = index * sequence.length;
    return sequence;
  }
  int32_t first = all->offsets[index];
  int32_t end = all->offsets[index + 1];
  bool starts_well = index == 0 ? first == 0 : first >= 0 && first <= all->tokens;
  bool ends_well =
      end >= first && (index == all->count - 1 ? end == all->tokens : end <= all->tokens);
  if (starts_well && ends_well) {
    sequence.first = first;
    sequence.length = end - first;
  } else {
    brolly_report_fault(all->fault, BROLLY_FAULT_SEQUENCE_LENGTH, starts_well ? end : first,
                        all->tokens);
  }
  return sequence;
}

// Runs are numbered so that the host can count them without the offsets. Every sequence has at
// least one, and its last may be empty.
BROLLY_INLINE int32_t brolly_first_run(const brolly_sequences_t* all, int32_t index, int32_t first,
                                       int32_t run_tokens) {
  if (all->offsets) return first / run_tokens + index;
  return index * ((all->tokens / all->count - 1) / run_tokens + 1);
}

BROLLY_INLINE int32_t brolly_count_runs(const brolly_sequences_t* all, int32_t run_tokens) {
  return brolly_first_run(all, all->count, all->tokens, run_tokens);
}

typedef struct brolly_run_t {
  brolly_token_span_t sequence;
  int32_t start;  // within the sequence
  int32_t length;
} brolly_run_t;

// `run_tokens` is at least 2.
BROLLY_INLINE brolly_run_t brolly_find_run(const brolly_sequences_t* all, int32_t number,
                                           int32_t run_tokens) {
  int32_t index = all->offsets ? 0 : number / brolly_first_run(all, 1, 0, run_tokens);
  for (int32_t end = all->count; all->offsets && end - index > 1;) {
    int32_t middle = index + (end - index) / 2;
    if (brolly_first_run(all, middle, all->offsets[middle], run_tokens) <= number) {
      index = middle;
    } else {
      end = middle;
    }
  }
  brolly_token_span_t sequence = brolly_token_span(all, index);
  int64_t start =
      (int64_t)(number - brolly_first_run(all, index, sequence.first, run_tokens)) * run_tokens;
  // Bad offsets can put a run anywhere.
  if (start < 0 || start > sequence.length) start = sequence.length + 1;
  int32_t left = sequence.length - (int32_t)start;
  brolly_run_t run = {sequence, (int32_t)start, left < run_tokens ? left : run_tokens};
  return run;
}

#endif  // BROLLY_KERNELS_STATE_SEQUENCES_H_
