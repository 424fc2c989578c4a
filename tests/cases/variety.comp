#version 450
// Every kind of instruction, deref and control flow that a Vulkan compute shader can have.
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 8, local_size_y = 2) in;
layout(constant_id = 0) const int rounds = 3;

struct Particle { vec3 at; float mass; mat2 spin; };
layout(buffer_reference, std430) buffer Counter { uint hits; };
layout(set = 0, binding = 0) buffer Particles { Particle particles[]; };
layout(set = 0, binding = 1) uniform Settings { mat4 view; vec4 tints[4]; };
layout(set = 1, binding = 0) uniform sampler2D colours[2];
layout(set = 1, binding = 1) uniform sampler2DArrayShadow shadows;
layout(set = 1, binding = 2, r32ui) uniform coherent uimage2D counts;
layout(set = 1, binding = 3, rgba8) uniform writeonly image2D picture;
layout(push_constant) uniform Push { Counter counter; uint limit; };

shared float partial[16];
const float weights[5] = float[](0.5, -1.25, 3e20, 1e-9, 7.0);

float weigh(inout Particle particle, uint i) {
  if (particle.mass < 0.0) return 0.0;
  particle.at *= weights[i % 5u];
  return particle.spin[i & 1u].y;
}

void main() {
  uint i = gl_LocalInvocationIndex;
  Particle own = particles[i];
  vec4 colour = view * tints[i & 3u];
  for (uint n = 0u; n < limit; n++) {
    if (colour.x > 4.0) continue;
    switch (n & 3u) {
    case 0u: colour += textureLod(colours[1], own.at.xy, 1.0); break;
    case 1u: colour += textureGatherOffset(colours[0], own.at.yz, ivec2(1, -2), 2);
    default: colour.w += weigh(own, n);
    }
    if (colour.y < 0.0) break;
  }
  for (int n = 0; n < rounds; n++) colour.zx += texelFetch(colours[0], textureSize(colours[1], n), 0).xy;
  precise float lit = textureGrad(shadows, colour, vec2(0.5), vec2(0.25)) * colour.x + own.mass;
  partial[i] = subgroupAdd(lit) + float(float16_t(lit) * 2.0hf) + float(int64_t(limit) << 33) + float(uint8_t(i));
  barrier();
  particles[i] = own;
  atomicMax(counter.hits, imageAtomicAdd(counts, ivec2(i), uint(particles.length())));
  imageStore(picture, ivec2(gl_GlobalInvocationID.xy), colour * partial[15u - i]);
}
