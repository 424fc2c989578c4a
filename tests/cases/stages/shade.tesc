#version 450
layout(vertices = 4) out;

void main() {
    gl_out[gl_InvocationID].gl_Position = gl_in[gl_InvocationID % 3].gl_Position;
    gl_TessLevelOuter[gl_InvocationID] = float(gl_PrimitiveID ^ 5);
}
