// Traces three balls that circle on a tiled floor, straight into a model's input.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "picture.glsl"

layout(local_size_x = 256) in;
layout(binding = 0) writeonly buffer Frame { uint words[]; };
layout(push_constant) uniform Constants {
  Picture picture;
  float seconds;
};

const int BALLS = 3;
const int FLOOR = BALLS;
const int SKY = -1;
const float FAR = 1e4;
const vec3 SUN = normalize(vec3(-0.6, 0.7, -0.4));
const vec3 PAINTS[BALLS] = {vec3(0.75, 0.12, 0.08), vec3(0.08, 0.3, 0.7), vec3(0.8, 0.6, 0.12)};

vec3 centre(int ball) {
  float angle = seconds + 6.2832 * ball / BALLS;
  return vec3(2.1 * cos(angle), 1, 2.1 * sin(angle));
}

// What the ray meets first, and how far away.
int meet(vec3 origin, vec3 direction, out float reach) {
  int object = direction.y < 0 ? FLOOR : SKY;
  reach = direction.y < 0 ? min(-origin.y / direction.y, FAR) : FAR;
  for (int ball = 0; ball < BALLS; ++ball) {
    vec3 offset = centre(ball) - origin;
    float along = dot(offset, direction);
    float inside = 1 - dot(offset, offset) + along * along;
    float entry = along - sqrt(max(inside, 0));
    if (inside > 0 && entry > 0 && entry < reach) {
      object = ball;
      reach = entry;
    }
  }
  return object;
}

vec3 sky(vec3 direction) {
  return mix(vec3(0.7, 0.72, 0.75), vec3(0.2, 0.38, 0.7), sqrt(max(direction.y, 0)));
}

vec3 trace(vec3 origin, vec3 direction) {
  vec3 colour = vec3(0);
  float share = 1;
  for (int bounce = 0; bounce < 2; ++bounce) {
    float reach, unused;
    int object = meet(origin, direction, reach);
    if (object == SKY) break;
    origin += reach * direction;
    vec3 normal = object == FLOOR ? vec3(0, 1, 0) : origin - centre(object);
    origin += 1e-3 * normal;
    float tile = mod(floor(origin.x) + floor(origin.z), 2);
    vec3 paint = object == FLOOR ? vec3(0.15 + 0.4 * tile) : PAINTS[object];
    float light = meet(origin, SUN, unused) == SKY ? max(dot(normal, SUN), 0) : 0;
    float clearness = exp(-0.0012 * reach * reach);
    colour += share * mix(sky(direction), 0.8 * paint * (0.2 + light), clearness);
    share *= 0.2 * clearness;
    direction = reflect(direction, normal);
  }
  return colour + share * sky(direction);
}

float element(uint index) {
  uint pixels = picture.width * picture.height;
  uint pixel = picture.channels_last != 0 ? index / picture.channels : index % pixels;
  uint channel = picture.channels_last != 0 ? index % picture.channels : index / pixels;
  vec2 size = vec2(picture.width, picture.height);
  vec2 place = (vec2(pixel % picture.width, pixel / picture.width) + 0.5 - size / 2) / size.y;
  vec3 linear = trace(vec3(0, 2.4, -7.5), normalize(vec3(place.x, -place.y - 0.22, 1.15)));
  vec4 colour = vec4(pow(clamp(linear, 0, 1), vec3(1 / 2.2)), 1);
  float grey = dot(colour.rgb, vec3(0.299, 0.587, 0.114));
  return picture.white * (picture.channels == 1 ? grey : colour[min(channel, 3)]);
}

// A thread writes whole words, so fp16 needs no device feature.
void main() {
  for (uint i = THREAD; i < words.length(); i += THREADS) {
    words[i] = picture.is_half != 0 ? packHalf2x16(vec2(element(2 * i), element(2 * i + 1)))
                                    : floatBitsToUint(element(i));
  }
}
