#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(location = 0) in vec4 value;
layout(location = 0) out dvec3 wide;
layout(location = 2) out u64vec2 bits;
void main() {
    gl_Position = value;
    wide = dvec3(sin(value.xyz));
    bits = u64vec2(cos(value.xy) * 1e12);
}
