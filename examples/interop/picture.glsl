// How a picture lies in a tensor. The same as picture_t in vulkan_frames.c.
struct Picture {
  uint width;
  uint height;
  uint channels;
  uint channels_last;
  uint is_half;
  float white;
};

#define THREAD gl_GlobalInvocationID.x
#define THREADS (gl_NumWorkGroups.x * gl_WorkGroupSize.x)
