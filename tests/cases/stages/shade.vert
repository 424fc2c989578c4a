#version 450
layout(location = 0) in vec4 corner;
layout(location = 0) out vec4 tint;

void main() {
    gl_Position = corner;
    gl_PointSize = 1.0;
    tint = corner * 0.5 + float(gl_VertexIndex ^ gl_InstanceIndex);
}
