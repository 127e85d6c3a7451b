// Non-maximum suppression on a GPU. It goes through each list in rounds: the whole device compares
// the round's candidates with each other and with what was kept before, and then one block for each
// list decides. Memory stays linear in the list, and a list that is full costs no more comparisons.
#include "kernels/arch/dialect_gpu.h"
#include "kernels/compact/boxes.h"

// An item is a candidate.
DEVICE void prepare_item(const brolly_nms_t* a, int64_t item) {
  int64_t list = quotient(item, a->length);
  int64_t box = a->order[item];
  a->candidates[item] = load_box(a, list, box);
  a->is_kept[item] = scores_enough(a, list, box);
  if (item == list * a->length) a->kept_counts[list] = 0;
}

DEVICE uint32_t* overlap_word(const brolly_nms_t* a, int64_t list, int word, int candidate) {
  return a->overlaps + (list * a->round_words + word) * a->round_length + candidate;
}

// The items are [lists, words, candidates of the round]. A word stands for 32 boxes: the first
// words for the round's candidates, and the rest for the kept boxes.
DEVICE void compare_item(const brolly_nms_t* a, int64_t item) {
  int64_t line = quotient(item, a->round_length);
  int64_t list = quotient(line, a->round_words + a->kept_words);
  int candidate = (int)(item - line * a->round_length);
  int word = (int)(line - list * (a->round_words + a->kept_words));
  int kept_count = a->kept_counts[list];
  int64_t round = list * a->length + a->round_start;
  // Another item may clear the flag meanwhile, and then what this one finds does not count.
  uint8_t* is_kept = a->is_kept + round + candidate;
  if (kept_count == a->most || !__atomic_load_n(is_kept, __ATOMIC_RELAXED)) return;
  bool is_in_round = word < a->round_words;
  int first = (is_in_round ? word : word - a->round_words) * BROLLY_WORD_BITS;
  const brolly_box_t* rivals = is_in_round ? a->candidates + round : a->kept + list * a->most;
  int count = min((is_in_round ? candidate : kept_count) - first, BROLLY_WORD_BITS);
  if (count <= 0) return;
  brolly_box_t own = a->candidates[round + candidate];
  uint32_t bits = 0;
  for (int i = 0; i < count; ++i) {
    bits |= (uint32_t)boxes_overlap(own, rivals[first + i], a->iou_threshold) << i;
  }
  if (is_in_round) {
    *overlap_word(a, list, word, candidate) = bits;
  } else if (bits) {
    __atomic_store_n(is_kept, 0, __ATOMIC_RELAXED);
  }
}

// The flags of an aligned group of 32 threads, all of which get the word.
DEVICE uint32_t gather_flags(bool flag) {
  uint32_t word = (uint32_t)flag << thread_index() % BROLLY_WORD_BITS;
  UNROLL for (int mask = 1; mask < BROLLY_WORD_BITS; mask *= 2) word |=
      shuffle_xor_bits(word, mask);
  return word;
}

// A candidate stays unless an earlier one that stays overlaps it. Every thread applies that rule to
// its own candidate until nothing changes. Turn t settles at least the first t candidates, and real
// boxes take a handful of turns.
DEVICE void decide_round(const brolly_nms_t* a, int64_t list) {
  constexpr int WORDS = BROLLY_NMS_ROUND / BROLLY_WORD_BITS;
  SHARED uint32_t staying[WORDS];
  SHARED int last_change;
  int candidate = thread_index();
  int own_word = candidate / BROLLY_WORD_BITS;
  uint32_t earlier_bits = (1u << candidate % BROLLY_WORD_BITS) - 1;
  int64_t at = list * a->length + a->round_start + candidate;
  int kept_count = a->kept_counts[list];
  bool is_alive = candidate < a->round_length && kept_count < a->most && a->is_kept[at];
  uint32_t rivals[WORDS];
  UNROLL for (int word = 0; word < WORDS; ++word) {
    bool has_rivals = is_alive && word * BROLLY_WORD_BITS < candidate;
    rivals[word] = has_rivals ? *overlap_word(a, list, word, candidate) : 0;
  }
  if (candidate == 0) last_change = 0;
  bool stays = is_alive;
  int turn = 0;
  do {
    ++turn;
    uint32_t flags = gather_flags(stays);
    if (!earlier_bits) staying[own_word] = flags;
    block_barrier();
    uint32_t suppressors = 0;
    UNROLL for (int word = 0; word < WORDS; ++word) suppressors |= rivals[word] & staying[word];
    bool stayed = stays;
    stays = is_alive && !suppressors;
    if (stays != stayed) __atomic_store_n(&last_change, turn, __ATOMIC_RELAXED);
    block_barrier();
  } while (last_change == turn);
  int place = kept_count + __builtin_popcount(staying[own_word] & earlier_bits);
  KEEP_ROLLED for (int word = 0; word < own_word; ++word) place +=
      __builtin_popcount(staying[word]);
  if (candidate >= a->round_length) return;
  stays &= place < a->most;
  a->is_kept[at] = stays;
  if (stays) a->kept[list * a->most + place] = a->candidates[at];
  if (candidate == a->round_length - 1) a->kept_counts[list] = min(place + stays, a->most);
}

#define BY_ITEM(name, function) ITERATING_KERNEL(name, brolly_nms_t, function)
#define BY_LIST(name, function)                             \
  KERNEL(name, BROLLY_NMS_ROUND, 1, const brolly_nms_t a) { \
    begin_kernel();                                         \
    function(&a, block_x());                                \
  }
#define INSTANCE(name, form, function) form(name, function)
#include "kernels/compact/nms.inc"
