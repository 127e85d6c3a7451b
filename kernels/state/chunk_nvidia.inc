// ROW(name, chips, stage, type). Each scan follows the row that prepares its chunks.
ROW(mma_chunk_prepare_f16, NVIDIA, PREPARE, F16)
ROW(mma_chunk_scan_f16, NVIDIA, SCAN, F16)
ROW(mma_chunk_prepare_bf16, AMPERE, PREPARE, BF16)
ROW(mma_chunk_scan_bf16, AMPERE, SCAN, BF16)
ROW(mma_chunk_prepare_f32, AMPERE, PREPARE, F32)
ROW(mma_chunk_scan_f32, AMPERE, SCAN, F32)
