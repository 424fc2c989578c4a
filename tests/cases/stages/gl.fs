#version 330
uniform sampler2D palette;
in vec2 place;
out vec4 colour;

void main() {
    // A value that only one branch sets, as in mixer.comp.
    vec4 late;
    if (place.x < 0.5) {
        late = texture(palette, vec2(int(gl_FragCoord.x) ^ int(gl_FragCoord.y)));
    }
    colour = late + vec4(1, 0, 1, 1);
}
