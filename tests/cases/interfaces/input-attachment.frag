#version 450
#extension GL_EXT_multiview : require
layout(input_attachment_index = 1, binding = 0) uniform usubpassInput previous;
layout(location = 0) out vec4 color;
void main() { color = vec4(sin(vec2(subpassLoad(previous).xy)), cos(float(gl_ViewIndex)), 1); }
