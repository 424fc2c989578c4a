/*!
[config]
name: structs, casts, constants, local arguments and the functions of libclc
[test]
kernel_name: k
dimensions: 1
global_size: 8 0 0
local_size: 4 0 0
global_offset: 3 0 0
arg_out: 0 buffer int[8] 127 131 132 131 142 133 133 142
arg_in: 1 buffer float[8] 0.5 1 1.5 2 2.5 3 3.5 4
arg_in: 2 buffer int[2] NULL
arg_in: 3 buffer int[2] NULL
!*/
typedef struct __attribute__((packed)) { char tag; int value; } Packed;
typedef struct { short3 small; long wide; Packed inner[2]; } Record;
constant int table[2][3] = {{1, 2, 3}, {5, 8, 13}};

int sum(const int *first, int count) {
  int total = 0;
  while (count--) total += *first++;
  return total;
}

kernel void k(global int *out, global const float *in, global int *absent, local int *pair) {
  local int tile[4];
  size_t i = get_global_id(0) - get_global_offset(0), own = get_local_id(0);
  Record a = {(short3)(1, 2, i), 1L << 40, {{1, 100}, {2, 20}}}, b = a;
  int grid[2][2] = {{b.small.z, b.inner[0].value}, {((char *)&b.inner[1])[1], b.wide >> 38}};
  float whole, part = fract(in[i], &whole);
  tile[own] = (&table[0][0])[i % 6] + convert_int_sat_rtp(exp(part) * cos(0.0f));
  if (own < 2) pair[own] = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  out[i] = sum(&grid[0][0], 4) + tile[(own + 1) % 4] + (absent ? *absent : pair[i % 2]);
}
