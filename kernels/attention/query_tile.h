// How every attention kernel divides the queries, and which keys they see.
//
// The queries of a group of heads are counted by token and then by head. A tile is a run of them,
// so that even a few tokens share each key that is fetched.
#ifndef BROLLY_KERNELS_ATTENTION_QUERY_TILE_H_
#define BROLLY_KERNELS_ATTENTION_QUERY_TILE_H_

#include "kernels/attention/sequences.h"

typedef struct brolly_query_t {
  int32_t sequence;
  int32_t head;
  int32_t token;
  int32_t origin;  // as in brolly_sequence_t
} brolly_query_t;

typedef struct brolly_query_tile_t {
  int32_t sequence;
  int32_t first_head;  // of the group
  int32_t first;
  int32_t count;
  int32_t origin;
} brolly_query_tile_t;

// The query of token t sees the keys that are in both [start, end) and [t + lowest, t + highest].
typedef struct brolly_key_range_t {
  int32_t start;
  int32_t end;
  int32_t lowest;
  int32_t highest;
} brolly_key_range_t;

// Whether later tokens may see more keys.
BROLLY_INLINE bool brolly_is_causal(const brolly_sdpa_t* a) {
  return a->after != BROLLY_UNBOUNDED;
}

// Over all sequences, but those of a packed batch count as one.
BROLLY_INLINE int32_t brolly_head_groups(const brolly_sdpa_t* a) {
  return (brolly_is_packed(a) ? 1 : a->batch) * a->groups.value;
}

BROLLY_INLINE bool brolly_is_one_tile(const brolly_sdpa_t* a, int32_t size) {
  return a->queries * a->group.value <= size;
}

// How many tiles of `size` queries each of those groups has. With ragged lengths some are empty.
BROLLY_INLINE int32_t brolly_group_tiles(const brolly_sdpa_t* a, int32_t size) {
  if (!brolly_is_packed(a)) return (a->queries * a->group.value + size - 1) / size;
  return a->batch + (brolly_is_one_tile(a, size) ? 0 : a->tokens * a->group.value / size);
}

// Tile number `tile` of a group, which counts over all sequences, if tiles have `size` queries.
BROLLY_INLINE brolly_query_tile_t brolly_query_tile(const brolly_sdpa_t* a, int32_t group,
                                                    int32_t tile, int32_t size) {
  int32_t first_head = brolly_take_digit(&group, a->groups) * a->group.value;
  int32_t left = a->queries * a->group.value - tile * size;
  brolly_query_tile_t found = {group, first_head, tile * size, left < size ? left : size, group};
  return found;
}

// An index past the tile's last query repeats it.
BROLLY_INLINE brolly_query_t brolly_tile_query(const brolly_sdpa_t* a, brolly_query_tile_t tile,
                                               int32_t index) {
  int32_t token = tile.first + (index < tile.count ? index : tile.count - 1);
  int32_t member = brolly_take_digit(&token, a->group);
  brolly_query_t query = {tile.sequence, tile.first_head + member, token, tile.origin};
  return query;
}

// In elements, within the queries or the output.
BROLLY_INLINE int64_t brolly_query_offset(const brolly_heads_t* x, brolly_query_t query) {
  return (uint32_t)query.origin * x->batch_stride + (uint32_t)query.head * x->head_stride +
         (uint32_t)query.token * x->row_stride;
}

// Masks are never packed.
BROLLY_INLINE int64_t brolly_mask_offset(const brolly_mask_t* mask, brolly_query_t query) {
  query.origin = query.sequence;
  return brolly_query_offset(&mask->rows, query);
}

// The head of the view that the tile attends to.
BROLLY_INLINE int32_t brolly_tile_kv_head(const brolly_kv_view_t* view, brolly_query_tile_t tile) {
  brolly_take_digit(&tile.first_head, view->group);
  return tile.first_head;
}

BROLLY_INLINE int32_t brolly_clamp_key(int64_t key, int32_t lowest, int32_t highest) {
  return key < lowest ? lowest : key > highest ? highest : (int32_t)key;
}

// Of the keys [start, end), those that any query of the tile sees if `past` precede the first
// token.
BROLLY_INLINE brolly_key_range_t brolly_band_keys(const brolly_sdpa_t* a, brolly_query_tile_t tile,
                                                  int32_t past, int32_t start, int32_t end) {
  brolly_key_range_t keys = {0, 0, past - a->before, past + a->after};
  keys.start = brolly_clamp_key(brolly_tile_query(a, tile, 0).token + keys.lowest, start, end);
  keys.end = brolly_clamp_key(brolly_tile_query(a, tile, tile.count).token + keys.highest + 1,
                              keys.start, end);
  return keys;
}

// The keys that any query of the tile sees. This reads the lengths, which are not ragged.
BROLLY_INLINE brolly_key_range_t brolly_visible_keys(const brolly_sdpa_t* a,
                                                     brolly_query_tile_t tile) {
  int32_t start = 0;
  int32_t end = a->keys;
  int32_t past = a->past;
  if (a->lengths_kind == BROLLY_LENGTHS_LAST_POSITION) {
    past = brolly_cached_tokens(a, tile.sequence);
  } else if (a->lengths_kind == BROLLY_LENGTHS_FILLED) {
    int64_t length = ((const int64_t*)a->lengths)[tile.sequence];
    int32_t filled = brolly_clamp_key(length, 0, BROLLY_MAX_SEQUENCE_LENGTH);
    end = brolly_clamp_key(filled, 0, end);
    past = filled - a->queries;
  } else if (a->lengths_kind != BROLLY_LENGTHS_NONE) {
    const int32_t* own = (const int32_t*)a->lengths + tile.sequence;
    bool has_start = a->lengths_kind == BROLLY_LENGTHS_END_AND_START;
    int32_t first = has_start ? brolly_clamp_key(own[a->batch], 0, end) : 0;
    int32_t padding = brolly_clamp_key(own[0], 0, end);
    if (first < padding) {
      start = first;
      end = padding;
    }
  }
  return brolly_band_keys(a, tile, past, start, end);
}

// As brolly_query_tile, with the keys that it sees, for ragged lengths. It may have no queries.
BROLLY_INLINE brolly_query_tile_t brolly_ragged_tile(const brolly_sdpa_t* a, int32_t group,
                                                     int32_t tile, int32_t size,
                                                     brolly_key_range_t* out_keys) {
  int32_t first_head = brolly_take_digit(&group, a->groups) * a->group.value;
  int32_t index = group;
  if (brolly_is_packed(a) && brolly_is_one_tile(a, size)) {
    index = tile;
    tile = 0;
  } else if (brolly_is_packed(a)) {
    index = brolly_find_packed(a, tile, a->group.value, size, 1);
    tile = (int32_t)((uint32_t)tile - brolly_packed_start(a, index, a->group.value, size, 1));
  }
  brolly_sequence_t sequence = brolly_ragged_sequence(a, index);
  int32_t left = sequence.queries ? sequence.queries * a->group.value - tile * size : 0;
  brolly_query_tile_t found = {index, first_head, 0, 0, sequence.origin};
  brolly_key_range_t none = {0};
  *out_keys = none;
  if (left <= 0) return found;
  found.first = tile * size;
  found.count = left < size ? left : size;
  *out_keys = brolly_band_keys(a, found, sequence.past, 0, sequence.past + sequence.queries);
  return found;
}

// For lengths of any kind.
BROLLY_INLINE brolly_query_tile_t brolly_locate_tile(const brolly_sdpa_t* a, int32_t group,
                                                     int32_t tile, int32_t size,
                                                     brolly_key_range_t* out_keys) {
  if (brolly_is_ragged(a)) return brolly_ragged_tile(a, group, tile, size, out_keys);
  brolly_query_tile_t found = brolly_query_tile(a, group, tile, size);
  *out_keys = brolly_visible_keys(a, found);
  return found;
}

// For flags of any kind but BROLLY_MASK_BIAS.
BROLLY_INLINE float brolly_flag_score(brolly_mask_rule_t rule, bool flag, float score) {
  if (flag != (rule.selecting != 0)) return score;
  return rule.kind == BROLLY_MASK_REPLACE ? rule.fill : score + rule.fill;
}

// What multiplies a query's weighted values if the total of its weights is zero or NaN. Kernels
// weigh values by zero in place of NaN, so a factor of zero gives just what zero weights would.
BROLLY_INLINE float brolly_undefined_factor(const brolly_sdpa_t* a, float total) {
  bool is_zero =
      a->nan_rule == BROLLY_ZERO_IF_NAN || (a->nan_rule == BROLLY_ZERO_IF_ALL_MASKED && total == 0);
  return is_zero ? 0 : __builtin_nanf("");
}

#endif  // BROLLY_KERNELS_ATTENTION_QUERY_TILE_H_
