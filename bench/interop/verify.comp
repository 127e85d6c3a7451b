// Counts the elements that are right, so that a frame which is never checked does not pass.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "pattern.glsl"

layout(binding = 0) readonly buffer Frame { vec4 vectors[]; };
layout(binding = 1) buffer Scores { uint scores[]; };

shared uint group_score;

void main() {
  if (gl_LocalInvocationIndex == 0) group_score = 0;
  barrier();
  uvec4 right = uvec4(0);
  for (uint i = THREAD; i < vectors.length(); i += THREADS) {
    right += uvec4(equal(vectors[i], vec4(3 * pattern(i) + 1)));
  }
  atomicAdd(group_score, right.x + right.y + right.z + right.w);
  barrier();
  if (gl_LocalInvocationIndex == 0) atomicAdd(scores[score_index], group_score);
}
