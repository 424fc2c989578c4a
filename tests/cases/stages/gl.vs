#version 330
in vec2 corner;
out vec2 place;

void main() {
    gl_Position = vec4(corner, 0, 1);
    place = corner;
}
