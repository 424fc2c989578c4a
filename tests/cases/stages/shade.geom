#version 450
layout(points) in;
layout(line_strip, max_vertices = 2) out;

void main() {
    for (int end = 0; end < 2; end++) {
        gl_Position = gl_in[0].gl_Position + float(end ^ gl_PrimitiveIDIn);
        EmitVertex();
    }
}
