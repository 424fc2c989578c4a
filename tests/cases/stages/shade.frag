#version 450
layout(binding = 0) readonly buffer Palette { uint palette[]; };
layout(location = 0) in vec4 tint;
layout(location = 0) out vec4 colour;

void main() {
    // A value that only one branch sets, as in mixer.comp.
    uint late;
    if (tint.x > 0.25) {
        late = palette[uint(tint.y * 8.0)];
    }
    colour = tint * float(late ^ uint(gl_FragCoord.x));
}
