#version 450
struct Light { vec3 direction; uint flags[2]; };
layout(location = 0) in mat2x3 basis;
layout(location = 2) in ivec2 cell;
layout(location = 2, component = 2) in int depth;
layout(location = 3) in uint masks[2];
layout(location = 0) out Light light;
layout(location = 3) out Block { mat2 frame; layout(location = 7) flat int cell; } block;
layout(location = 8, component = 1) out vec2 pair;
layout(location = 8, component = 3) out float single;
layout(push_constant) uniform Push { float scale; };
layout(set = 1, binding = 2) uniform Camera { mat4 view; };
void main() {
    light = Light(sin(basis[0]), masks);
    block.frame = mat2(basis[1].xy, basis[0].zx);
    block.cell = cell.x * cell.y + depth;
    pair = cos(basis[1].yz);
    single = exp2(basis[1].x);
    gl_Position = view * vec4(basis[0], scale);
    gl_PointSize = log2(basis[0].z);
}
