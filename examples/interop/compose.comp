// Puts a model's input and its output side by side, as 8-bit RGBA, each at the output's size.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "picture.glsl"

layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Input { uint input_words[]; };
layout(binding = 1) readonly buffer Output { uint output_words[]; };
layout(binding = 2) writeonly buffer Screen { uint screen[]; };
layout(push_constant) uniform Constants {
  Picture before;
  Picture after;
};

float element(bool is_after, Picture picture, uint pixel, uint channel) {
  channel = min(channel, picture.channels - 1);
  uint index = picture.channels_last != 0 ? pixel * picture.channels + channel
                                          : channel * picture.width * picture.height + pixel;
  uint at = index >> picture.is_half;
  uint word = is_after ? output_words[at] : input_words[at];
  float value = picture.is_half != 0 ? unpackHalf2x16(word)[index & 1] : uintBitsToFloat(word);
  return value / picture.white;
}

void main() {
  for (uint i = THREAD; i < screen.length(); i += THREADS) {
    bool is_after = i / after.width % 2 == 1;
    Picture picture = before;
    if (is_after) picture = after;
    uint x = i % after.width * picture.width / after.width;
    uint y = i / (2 * after.width) * picture.height / after.height;
    vec4 colour = vec4(1);
    for (uint channel = 0; channel < 3; ++channel) {
      colour[channel] = element(is_after, picture, y * picture.width + x, channel);
    }
    screen[i] = packUnorm4x8(colour);
  }
}
