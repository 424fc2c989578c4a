#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(location = 0) in f16vec3 half_value;
layout(location = 1) flat in i16vec2 cell;
layout(location = 0) out f16vec4 color;
void main() { color = f16vec4(vec4(sin(vec3(half_value)), cos(float(ivec2(cell).y)))); }
