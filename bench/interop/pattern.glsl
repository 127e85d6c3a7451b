layout(local_size_x = 256) in;
layout(push_constant) uniform Constants {
  uint frame;
  uint score_index;
};

#define THREAD gl_GlobalInvocationID.x
#define THREADS (gl_NumWorkGroups.x * gl_WorkGroupSize.x)

// Four elements of the frame. Each changes with every frame, and is small enough for the model's
// result to be exact in fp32.
uvec4 pattern(uint vector) {
  uvec4 index = 4 * vector + uvec4(0, 1, 2, 3);
  return ((index * 2654435761u >> 10) + frame * 7919u) & 0x3fffffu;
}
