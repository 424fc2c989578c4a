#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(location = 0) in f16vec4 value;
layout(location = 0) out f16vec3 half_value;
layout(location = 1) out i16vec2 cell;
void main() {
    gl_Position = vec4(value);
    half_value = f16vec3(sin(vec4(value).xyz));
    cell = i16vec2(ivec2(cos(vec4(value).xy) * 100));
}
