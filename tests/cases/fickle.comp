#version 450
// The lab's `fickle` fault goes by the height of the workgroup.
layout(local_size_x = 4, local_size_y = 3) in;
layout(binding = 0) buffer Out { uint words[]; };

void main() {
    words[gl_LocalInvocationIndex] = gl_LocalInvocationID.x * gl_LocalInvocationID.y;
}
