#version 450
layout(vertices = 4) out;
layout(location = 0) in vec3 normal[];
layout(location = 0) out vec3 bent[];
layout(location = 1) patch out float weights[2];
layout(location = 4) patch out Shared { vec2 offset; } shared_block;
void main() {
    bent[gl_InvocationID] = sin(normal[gl_InvocationID]);
    weights[1] = cos(normal[2].x);
    shared_block.offset = exp2(normal[3].xy);
    gl_out[gl_InvocationID].gl_Position = gl_in[gl_InvocationID].gl_Position;
    gl_TessLevelOuter[3] = log2(gl_in[1].gl_Position.w);
}
