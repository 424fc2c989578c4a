#version 450
layout(constant_id = 0) const int COUNT = 1;
layout(isolines, fractional_odd_spacing) in;
layout(location = 0) in vec3 bent[];
layout(location = 1) patch in float weights[COUNT + 1];
layout(location = 4) patch in Shared { vec2 offset; } shared_block;
layout(location = 0) out vec4 value;
void main() {
    value = vec4(sin(bent[3]), cos(weights[1]));
    gl_Position = vec4(exp2(shared_block.offset), log2(gl_in[2].gl_Position.x), gl_TessLevelOuter[1]);
}
