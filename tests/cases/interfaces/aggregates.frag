#version 450
struct Light { vec3 direction; uint flags[2]; };
layout(location = 0) flat in Light light;
layout(location = 3) in Block { mat2 frame; layout(location = 7) flat int cell; } block;
layout(location = 8, component = 1) centroid in vec2 pair;
layout(location = 8, component = 3) centroid in float single;
layout(location = 0) out vec4 color;
layout(location = 2) out ivec2 cell;
layout(location = 3) out uint flags;
layout(binding = 0) uniform sampler2D image;
void main() {
    color = texture(image, block.frame * pair) + vec4(sin(light.direction), cos(single));
    cell = ivec2(block.cell, 1);
    flags = light.flags[0] ^ light.flags[1];
    gl_FragDepth = exp2(pair.x) + log2(pair.y);
}
