// The GPU code embedded in the library: one image for each chip and kernel source file.
// cmake/images.cmake generates the table.
#ifndef BROLLY_KERNELS_IMAGES_H_
#define BROLLY_KERNELS_IMAGES_H_

typedef struct brolly_kernel_image_t {
  // "sm_80" is a cubin, which also serves later chips of the same major version; "sm_90" is built
  // as sm_90a. "compute_90" is PTX without a final NUL, for any later chip. "gfx942" is a code
  // object for that chip alone, and "gfx11-generic" one for a family.
  const char* architecture;
  // Such as "gemm/gemv", whose source is kernels/gemm/gemv.cu.
  const char* unit;
  // One zstd frame, which records the size of its content.
  const unsigned char* begin;
  const unsigned char* end;
  // NULL, or the same unit for a related chip, whose content is the frame's dictionary.
  const struct brolly_kernel_image_t* base;
} brolly_kernel_image_t;

// The images of one architecture are adjacent. A row whose architecture is NULL ends the table.
extern const brolly_kernel_image_t brolly_kernel_images[];

#endif  // BROLLY_KERNELS_IMAGES_H_
