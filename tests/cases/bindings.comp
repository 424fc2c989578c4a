#version 460
#extension GL_EXT_buffer_reference : require
// For tests/apps/dispatches.c. The select, the loop and the shift each meet a planted fault.
layout(local_size_x = 8) in;
layout(buffer_reference) buffer Totals { uint totals[]; };
layout(binding = 0) buffer Source { uint source[]; };
layout(binding = 1) buffer Target { uint target[]; };
layout(binding = 2, r32ui) uniform uimageBuffer texels;
layout(push_constant) uniform Push { Totals addressed; uint salt; };

void main() {
    uint id = gl_GlobalInvocationID.x, value = source[id] + salt + id;
    if ((id & 1) == 0) value = value * 3 + id; else value = value ^ 0x80000005u;
    for (uint turn = 0; turn < 4; turn++) value = value * 7 + turn;
    target[id] = (value | 0x80000000u) >> (id & 7);
    imageStore(texels, int(id), uvec4(value));
    addressed.totals[id] += value;
}
