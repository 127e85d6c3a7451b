#version 450
#extension GL_GOOGLE_include_directive : require
#include "pattern.glsl"

layout(binding = 0) writeonly buffer Frame { vec4 vectors[]; };

void main() {
  for (uint i = THREAD; i < vectors.length(); i += THREADS) vectors[i] = vec4(pattern(i));
}
