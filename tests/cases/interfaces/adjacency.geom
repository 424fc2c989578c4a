#version 450
layout(lines_adjacency) in;
layout(line_strip, max_vertices = 2) out;
layout(location = 0) in vec4 value[];
layout(location = 0) out vec4 result;
void main() {
    for (int index = 0; index < 2; index++) {
        result = sin(value[index + 2]);
        gl_Position = cos(gl_in[index].gl_Position);
        gl_PrimitiveID = int(exp2(value[0].x));
        gl_Layer = int(log2(value[1].x));
        EmitVertex();
    }
}
