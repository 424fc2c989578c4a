#version 450
// Calls, copies of whole structs and arrays, matrices in both layouts, and every kind of jump.
layout(local_size_x = 8, local_size_y = 3) in;
struct Light { vec3 colour; int kind; float weights[3]; };
layout(binding = 0) buffer Out { vec4 shaded[24]; uint counts[24]; Light copies[24]; uint rest[]; };
layout(binding = 1, std140) uniform In { layout(row_major) mat3x4 turn; mat2 scale; Light lights[4]; };
layout(binding = 2) buffer Lists { uint items[]; } lists[2];
layout(push_constant) uniform Push { uint limit; float gain; };
const int PRIMES[6] = int[](2, 3, 5, 7, 11, 13);
uint calls = 1u;

float weigh(Light light, inout uint seen) {
  float sum = 0.0;
  for (int k = 0; k < 3; k++) {
    if (light.weights[k] < 0.4) continue;
    if (k == light.kind % 3) return sum + 1.0;
    sum += light.weights[k] * gain;
    seen += calls++;
  }
  return sum;
}

void main() {
  uint i = gl_LocalInvocationIndex, seen = 0u, history[5] = uint[](0, 0, 0, 0, 0);
  Light own = lights[i % 4u];
  own.weights[i % 3u] += 0.25;
  for (uint n = 0u; n < limit + i; n++) {
    switch ((n + i) % 4u) {
      case 0u: seen += uint(PRIMES[n % 6u]);
      case 1u: seen ^= lists[1].items[n]; break;
      case 2u: if (n > 9u) continue; seen *= 3u; break;
      default: history[n % 5u] = seen;
    }
    uint a = history[0], b = history[1];
    history[0] = b; history[1] = a;
    if (seen > 4000u) break;
  }
  shaded[i] = turn * own.colour * weigh(own, seen) + vec4(scale[i % 2u] * inverse(scale + mat2(4.0)), 0.0, weigh(lights[0], seen));
  counts[i] = seen + history[i % 5u] + uint(rest.length()) + uint(lists[0].items.length());
  copies[i] = own;
}
