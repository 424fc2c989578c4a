#version 450
// Loads, stores, atomics, sizes and sampling, of several kinds of image.
layout(local_size_x = 16, local_size_y = 16) in;
layout(binding = 0, rgba8) uniform writeonly image2D target;
layout(binding = 1, rgba16f) uniform readonly image3D volume;
layout(binding = 2) uniform sampler2D tiles[2];
layout(binding = 3, r32ui) uniform uimage2D tally;
layout(binding = 4) uniform isamplerBuffer table;
layout(binding = 5) uniform sampler2DArray layers;

void main() {
  ivec2 at = ivec2(gl_GlobalInvocationID.xy);
  vec2 place = (vec2(at) + 0.3) / vec2(textureSize(tiles[0], 0)) * 1.7 - 0.4;
  vec4 sum = textureLod(tiles[0], place, 0.0) + texelFetch(tiles[1], at.yx, 0) + textureGather(tiles[1], place, 2);
  sum += imageLoad(volume, ivec3(at, at.x ^ 5)) + textureLodOffset(layers, vec3(place, 0.0), 0.0, ivec2(1, -2));
  vec4 colour;
  if (at.x < 6) colour = sum / 10.0; else colour = sum / 20.0;
  imageStore(target, at, colour);
  imageAtomicAdd(tally, at / 4, uint(texelFetch(table, at.x).y + imageSize(volume).z));
}
