// What OpenCL adds: calls into libclc, gotos, pointer arithmetic, wide vectors, copies, printf.
typedef struct { float4 at; char tag[3]; long id; } Body;
constant short table[4] = {1, -2, 300, 4};
constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

kernel void move(global Body *bodies, local float *scratch, float16 push, int steps) {
  size_t i = get_global_id(0);
  Body own = bodies[i];
again:
  own.at += push.s7a3f * sin(own.at.x);
  if (own.tag[steps % 3] == 0) goto done;
  if (--steps > 0) goto again;
  own.id = mul_hi(own.id, (long)table[i & 3]);
done:
  scratch[get_local_id(0)] = own.at.y;
  barrier(CLK_LOCAL_MEM_FENCE);
  own.tag[0] = convert_char_sat_rte(*(scratch + steps));
  bodies[i] = own;
}

kernel void count(read_only image2d_t in, write_only image2d_t out, volatile global int *total, global uchar *bytes) {
  int2 at = (int2)(get_global_id(0), get_image_height(in));
  uint4 texel = read_imageui(in, nearest, at);
  vstore8(vload8(1, bytes).s76543210 ^ (uchar8)(texel.x), 0, bytes);
  if (atomic_cmpxchg(total, 0, popcount(texel.y)) == 7) printf("%d\n", at.x);
  write_imageui(out, at, rotate(texel, (uint4)(3)));
}
