// Plain keys and values as a problem of attention_tiled.h. A block's queries are of one head.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_DOT_ATTENTION_H_
#define BROLLY_KERNELS_GPU_PORTABLE_DOT_ATTENTION_H_

#include "kernels/args/dot_attention.h"
#include "kernels/gpu/portable/attention_tiled.h"

template <typename T>
struct DotProblem {
  const brolly_dot_attention_t& a;
  int sequence;
  brolly_sight_t sight;

  DEVICE_METHOD T* row_of(const brolly_heads_t& x, const TiledQuery& query) const {
    return (T*)x.data + brolly_row_start(&x, sequence, query.head, query.token);
  }

  DEVICE_METHOD const T* query_row(const TiledQuery& query) const {
    return row_of(a.query, query);
  }

  DEVICE_METHOD T* output_row(const TiledQuery& query) const {
    return row_of(a.output, query);
  }

  DEVICE_METHOD float8 adjust(const TiledQuery& query, int key, int end, float8 scores) const {
    scores = cap_scores(a.softcap, scores * a.scale);
    if (a.mask.data) {
      const T* mask = row_of(a.mask, query);
      scores += a.mask.column_stride ? load_floats(mask + key, end - key) : (float8)(float)*mask;
    }
    return keep_scores(scores, query.token + sight.lowest - key,
                       min(query.token + sight.highest, end - 1) - key);
  }

  DEVICE_METHOD float factor(const TiledQuery&, float total) const {
    return total == 0 ? 0 : fast_reciprocal(total);
  }
};

template <typename Matrix, int KEYS, int CHANNELS, bool ALIGNED>
DEVICE void attend_dot(const brolly_dot_attention_t& a) {
  using T = typename Matrix::Element;
  begin_kernel();
  int runs = divide_up<int>(a.queries, BROLLY_TILE_QUERIES);
  int first = block_x() % runs * BROLLY_TILE_QUERIES;
  int last = min<int>(first + BROLLY_TILE_QUERIES, a.queries) - 1;
  int sequence = block_x() / runs / a.heads;
  int head = block_x() / runs % a.heads;
  DotProblem<T> problem = {a, sequence, brolly_find_sight(&a, sequence, first, last)};
  TiledAttention<Matrix, KEYS, CHANNELS, ALIGNED, DotProblem<T>> attention = {
      problem,
      {problem.row_of(a.key, {0, head}), (int)a.key.row_stride, a.head_size},
      {problem.row_of(a.value, {0, head}), (int)a.value.row_stride, a.value_size},
      problem.sight.end};
  UNROLL for (int i = 0; i < attention.RIGHTS; ++i) {
    attention.queries[i] = {min(first + attention.query_index(i), last), head, LOWEST_SCORE, 0};
  }
  attention.compute(problem.sight.start, last + 1 - first);
}

#endif  // BROLLY_KERNELS_GPU_PORTABLE_DOT_ATTENTION_H_
