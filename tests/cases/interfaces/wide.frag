#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(location = 0) flat in dvec3 wide;
layout(location = 2) flat in u64vec2 bits;
layout(location = 0) out vec4 color;
void main() { color = vec4(sin(vec3(wide)), cos(float(bits.x ^ bits.y))); }
