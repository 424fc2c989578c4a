#version 450
// Every size of number, and floats that a driver may round as it likes, some of which then decide a branch.
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 64) in;
layout(binding = 0) buffer Out { vec4 real[128]; uvec4 whole[128]; i64vec2 wide[64]; double precise_[64]; f16vec2 halves[64]; u8vec4 bytes[64]; };
layout(binding = 1) buffer In { float x[256]; int n[256]; };

void main() {
  uint i = gl_GlobalInvocationID.x;
  float a = x[i], b = x[64u + i], c = x[128u + i];
  int p = n[i], q = n[64u + i];
  real[i] = vec4(sin(a * 3.0) / b, pow(a, b) + log(c), mix(a, b, c) * a - b * c, smoothstep(0.0, 2.0, atan(a, b)));
  real[64u + i] = vec4(normalize(vec3(a, b, c)), mod(a * 7.0, b));
  uint steps = 0u;
  for (float sum = 0.0; sum < 3.0; sum += a / 3.0) steps++;
  whole[i] = uvec4(steps, uint(a / b * b * 8.0), packHalf2x16(vec2(a / 3.0, b)), packUnorm4x8(vec4(a, b, c, 0.5) / 2.0));
  whole[64u + i] = uvec4(p / (q | 1), bitfieldExtract(p, 3, 7), findMSB(p) + bitCount(q), uint(p) % 7u + (uint(q) >> 5));
  wide[i] = i64vec2(int64_t(p) * int64_t(q) << 3, int64_t(p) / 5l);
  precise_[i] = sqrt(double(a)) * double(p) + 1.0lf / double(b);
  halves[i] = f16vec2(a, b) * float16_t(c) + float16_t(0.1);
  bytes[i] = u8vec4(p, q, int16_t(p) >> 4, int8_t(q) * int8_t(3));
}
