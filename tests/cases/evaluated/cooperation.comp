#version 450
// Shared memory, barriers, atomics and subgroups.
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_shuffle_relative : require
#extension GL_KHR_shader_subgroup_quad : require
layout(local_size_x = 16, local_size_y = 4) in;
layout(binding = 0) buffer Out { uint total; int least; uvec4 result[]; };
layout(binding = 1) buffer In { uint data[]; };
shared uint tile[64], bits;

void main() {
  uint i = gl_LocalInvocationIndex, own = data[i];
  if (i == 0u) bits = 0u;
  tile[i] = own;
  for (uint half_ = 32u; half_ > 0u; half_ >>= 1) {
    barrier();
    if (i < half_) tile[i] += tile[i + half_];
  }
  atomicOr(bits, 1u << (own & 31u));
  atomicAdd(total, own);
  atomicMin(least, -int(own & 255u));
  barrier();
  uvec4 odd = subgroupBallot((own & 1u) != 0u);
  result[i] = uvec4(tile[0] ^ bits, subgroupExclusiveAdd(own), subgroupShuffleXor(own, 3u), subgroupQuadSwapDiagonal(own));
  result[64u + i] = uvec4(subgroupBallotInclusiveBitCount(odd), odd.x, gl_SubgroupID + gl_NumSubgroups, gl_SubgroupLtMask.x & 255u);
  if ((own & 2u) != 0u)
    result[128u + i] = uvec4(subgroupMax(own), subgroupBroadcastFirst(own), subgroupElect(), subgroupAllEqual(own & 4u));
  uint above = subgroupShuffleUp(own, 1u);
  result[192u + i].x = gl_SubgroupInvocationID == 0u ? 0u : above;
}
