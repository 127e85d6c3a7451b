// Turns rows into the chunked kernels. The unit defines ChipMatrix<T>.
#ifndef BROLLY_KERNELS_STATE_CHUNK_H_
#define BROLLY_KERNELS_STATE_CHUNK_H_

#include "kernels/state/chunk_prepare.h"
#include "kernels/state/chunk_scan.h"

#define CHUNK_F16 ChunkTiles<half, ChipMatrix<half>>
#define CHUNK_BF16 ChunkTiles<bfloat, ChipMatrix<bfloat>>
#define CHUNK_F32 ChunkTiles<float, ChipMatrix<bfloat>>
#define CHUNK_PREPARE prepare_chunk
#define CHUNK_SCAN scan_chunks

#define CHUNK_PREPARE_THREADS(tiles) CHUNK_THREADS
#define CHUNK_SCAN_THREADS(tiles) (ChunkScan<tiles>::STAGES * CHUNK_THREADS)

#define INSTANCE(name, stage, type)                                                           \
  KERNEL(name, CHUNK_##stage##_THREADS(CHUNK_##type), 1, const brolly_linear_attention_t a) { \
    CHUNK_##stage<CHUNK_##type>(a);                                                           \
  }

#endif  // BROLLY_KERNELS_STATE_CHUNK_H_
