#version 450
// Sets off none of the faults that wait for an ixor.
layout(local_size_x = 4) in;
layout(binding = 0) buffer Out { uint result[]; };

void main() { result[gl_GlobalInvocationID.x] = 1u; }
